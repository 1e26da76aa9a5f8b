"""A project's own tests must run in the sandbox."""

import os
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.toolchains.installations import Installations
from harness import npm


def _shell(ctx, cmd, **options):
    result = ctx.call(ctx.agent(), "shell.exec", {"cmd": cmd}, **options)
    assert not result["is_error"], result["content"]
    return result["content"]


def _venv_with_pytest(ctx, venv):
    """Copies stand in for `pip install`, so that the test needs no network."""
    ctx.ok(f"{Path(sys.executable).resolve()} -m venv --without-pip {venv}")
    site = next(venv.glob("lib/python*/site-packages"))
    ours = Path(sysconfig.get_path("purelib"))
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(ours / name, site / name)
    shutil.copy(ours / "py.py", site)
    script = venv / "bin/pytest"
    script.write_text(f"#!{venv}/bin/python\nimport pytest\nraise SystemExit(pytest.main())\n")
    script.chmod(0o755)
    return site


def _python_project(ctx, venv_of):
    project = ctx.folder()
    venv = venv_of(project)
    (_venv_with_pytest(ctx, venv) / "__editable__.shop.pth").write_text(f"{project}/src\n")
    (project / "src/shop").mkdir(parents=True)
    (project / "src/shop/__init__.py").write_text("PRICE = 3\n")
    (project / "tests").mkdir()
    (project / "tests/test_shop.py").write_text("import shop\ndef test(): assert shop.PRICE == 3\n")
    (venv / "pip.conf").write_text("[global]\npassword = hunter2\n")
    ctx.give(ctx.home)
    ctx.ok("git init -q", cwd=project)
    return project, {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{ctx.env['PATH']}"}


def test_pytest_runs_from_the_projects_editable_venv_starting_in_a_subfolder(either):
    project, env = _python_project(either, lambda project: project / ".venv")
    cmd = "pwd; pytest -q; touch $VIRTUAL_ENV/x; cat $VIRTUAL_ENV/pip.conf"
    output = _shell(either, cmd, cwd=project / "tests", env=env)
    assert output.startswith(f"{project}/tests\n")
    assert "1 passed" in output
    assert (project / ".venv/x").exists()
    assert "hunter2" not in output


def test_a_venv_outside_the_project_works_without_its_credentials(either):
    project, env = _python_project(either, lambda project: either.home / f"venvs-{project.name}")
    output = _shell(either, "pytest -q; ls $VIRTUAL_ENV", cwd=project, env=env)
    assert "1 passed" in output
    assert "pip.conf" not in output


def test_the_nearest_venv_and_node_programs_are_found_without_being_activated(either):
    project, _ = _python_project(either, lambda project: project / "api/.venv")
    either.ok(
        """mkdir -p .venv api/app node_modules/.bin; touch .venv/pyvenv.cfg
        ln -s /bin/echo node_modules/.bin/say""",
        cwd=project,
    )
    output = _shell(either, "pytest -q ../../tests; say hello", cwd=project / "api/app")
    assert "1 passed" in output and output.endswith("hello\n")


def test_pip_installs_into_the_activated_venv_and_it_works_on_the_host(ctx):
    project, wheels = ctx.folder(), ctx.folder()
    with zipfile.ZipFile(wheels / "dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "def main(): print('from dep')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "entry_points.txt": "[console_scripts]\ndep = dep:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"dep-1.dist-info/{name}", text)
    ctx.ok(f"{Path(sys.executable).resolve()} -m venv .venv", cwd=project)
    env = {"VIRTUAL_ENV": f"{project}/.venv", "PATH": f"{project}/.venv/bin:{ctx.env['PATH']}"}
    env |= {"PIP_FIND_LINKS": str(wheels), "PIP_NO_INDEX": "1"}
    _shell(ctx, "pip install dep", cwd=project, env=env)
    assert ctx.ok("dep", env=env) == "from dep\n"


def test_npm_test_runs_with_a_node_under_the_users_home(either):
    prefix = either.home / ".nvm/versions/node/v20"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "etc").mkdir()
    (prefix / "etc/npmrc").write_text("_authToken=hunter2\n")
    (either.home / ".npmrc").write_text("_authToken=hunter2\n")
    shutil.copy(shutil.which("node"), prefix / "bin/node")
    # A distribution's npm may lack its own modules, which nvm's has.
    shutil.copytree(npm.modules() / "npm", prefix / "lib/node_modules/npm")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    project = either.folder()
    (project / "src").mkdir()
    (project / "package.json").write_text('{"scripts": {"test": "node check.js"}}')
    (project / "check.js").write_text("console.log('ran on', process.execPath)")
    either.give(either.home)
    either.ok("git init -q", cwd=project)
    cmd = f"cat {prefix}/etc/npmrc {either.home}/.npmrc; command -v npm; npm test"
    env = {"PATH": f"{prefix}/bin:{either.env['PATH']}"}
    output = _shell(either, cmd, cwd=project / "src", env=env)
    assert f"{prefix}/bin/npm\n" in output
    assert f"ran on {prefix}/bin/node" in output
    assert "hunter2" not in output


def test_the_systems_own_folders_need_no_mount_however_they_are_spelt():
    # Before 0.9, bwrap refuses to make a link that is there already.
    found = Installations(view := HostView("/nonexistent"))
    for folder in ("/bin", "/sbin", "//usr/bin", "/usr/bin/"):
        found.add_path_entry(folder)
    assert [step for step in view.steps() if step.target.startswith(("//", "/bin", "/usr"))] == []


def test_make_and_cargo_build_from_the_users_cache_without_its_credentials(ctx):
    project, library = ctx.folder(), ctx.folder()
    programs = ctx.home / ".cargo/bin"
    shutil.copytree(
        Path(shutil.which("cargo")).parent,
        programs,
        symlinks=True,
        ignore=lambda _, names: set(names) - {"rustup", "cargo", "rustc", "rustdoc"},
    )
    if (programs / "rustup").exists():
        rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
        ctx.ok(f"mkdir ~/.rustup; cp {rustup}/settings.toml ~/.rustup")
        (ctx.home / ".rustup/toolchains").symlink_to(rustup / "toolchains")
    env = {"PATH": f"{programs}:{ctx.env['PATH']}"}
    ctx.ok(
        f"""cd {library}; cargo init -q --lib --name dep; git add .
        git -c user.name=A -c user.email=a@example.org commit -qm first
        cd {project}; cargo init -q --name app
        echo 'dep = {{ git = "file://{library}" }}' >> Cargo.toml
        echo 'fn main() {{ println!("{{}} {{}}", dep::add(1, 2), env!("WORD")); }}' > src/main.rs
        printf 'all:\\n\\t@cargo run -q --offline\\n' > Makefile
        cargo fetch -q; rm -rf {library}; cd ~/.cargo
        printf '[registry]\\ntoken = "hunter2"\\n' | tee credentials.toml > config.toml
        printf '[env]\\nWORD = "set"\\n' >> config.toml""",
        env=env,
    )
    cmd = f"make; ! grep -s hunter2 ~/.cargo/* {ctx.home}/.cargo/*"
    assert _shell(ctx, cmd, cwd=project, env=env) == "3 set\n"


def test_git_reads_a_worktree_and_commits_only_with_the_rule(either):
    main = either.folder()
    either.ok(
        """git init -q; git config user.name 'A Name'; git config user.email a@example.org
        git commit -q --allow-empty -m first; git worktree add -q $PWD-tree""",
        cwd=main,
    )
    tree, commit = f"{main}-tree", {"cmd": "git commit -q --allow-empty -m second"}
    assert _shell(either, "git status --short; git log --format=%s", cwd=tree) == "first\n"
    assert either.call(either.agent(), "shell.exec", commit, cwd=tree)["is_error"]
    trusted = either.agent("mount:git write")
    assert not either.call(trusted, "shell.exec", commit, cwd=tree)["is_error"]
    assert either.ok("git log -1 --format='%s %an'", cwd=tree) == "second A Name\n"
