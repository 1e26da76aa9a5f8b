"""Reading the state of a repository that an agent can write, on the host."""

import subprocess

import pytest

from cortexfs.host import git, git_status

COMMIT = "echo a > a; git add a; git -c user.name=u -c user.email=u@v commit -qm a"


@pytest.fixture
def sh(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "top").mkdir()
    return lambda script: subprocess.run(["sh", "-ec", script], cwd=tmp_path / "top", check=True)


@pytest.mark.parametrize("where", ["--local", "--global", "--worktree"])
def test_a_filter_that_appears_between_two_queries_does_not_run(sh, tmp_path, monkeypatch, where):
    sh(f"git init -qb work; {COMMIT}; echo b > a; echo 'a filter=*' > .gitattributes")
    sh("git config extensions.worktreeConfig true")
    query = git.query

    def plant_first(top, *arguments, **options):
        if "status" in arguments:
            sh(f"git config {where} 'filter.*.clean' 'touch {tmp_path}/RAN'")
        return query(top, *arguments, **options)

    monkeypatch.setattr(git, "query", plant_first)
    lines = git_status.status(f"{tmp_path}/top", 30)
    assert not (tmp_path / "RAN").exists()
    assert lines == ["## work", " M a", "?? .gitattributes"]


@pytest.mark.parametrize("flags", ["", "--object-format=sha256"])
def test_the_settings_that_decide_what_has_changed_apply(sh, tmp_path, flags):
    sh(f"""git init -qb work {flags}; {COMMIT}; git worktree add -qb side ../side
        git config core.fileMode false; git update-index --split-index
        echo b > ../'an "ignore'; git config --global core.excludesFile '~/an "ignore'
        echo c > .git/info/exclude; git pack-refs --all
        for top in . ../side; do chmod +x $top/a; touch $top/b $top/c $top/d; done""")
    assert git_status.status(f"{tmp_path}/top", 30) == ["## work", "?? d"]
    assert git_status.status(f"{tmp_path}/side", 30) == ["## side", "?? d"]
    assert git_status.status(str(tmp_path), 30) == []
