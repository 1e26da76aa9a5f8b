"""A runtime remembers what it has found on the host, and yet each start shows the present state."""

import os

import pytest

from cortexfs.abi.controls import AgentFile
from cortexfs.client.objects import Object
from cortexfs.host import file_versions
from cortexfs.host.file_versions import FileVersions
from harness.instance import wait_for

CERTIFICATE = "-----BEGIN CERTIFICATE-----\\n{}\\n-----END CERTIFICATE-----\\n"
SETTLE = "sleep 0.03"  # Nothing is remembered of a file as young as a tick of the clock.


def before_and_after(ctx, prepare, look, change, **variables):
    """Return what `look` prints in a sandbox that was built on memory, and in the next."""
    home, project = ctx.folder(), ctx.folder()
    env = {"HOME": str(home)} | {name: text.format(home=home) for name, text in variables.items()}
    ctx.ok(f"git init -q; {prepare}; {SETTLE}; ctx run true; ctx run true", cwd=project, env=env)
    run = f"ctx run sh -c '{look} || true'"
    script = f"{run}; echo =; {change}; {run}"
    return tuple(part.strip() for part in ctx.ok(script, cwd=project, env=env).split("=\n"))


@pytest.mark.parametrize(
    ("prepare", "change", "before"),
    [
        ("true", "git config --global x.y new", ""),
        ("git config --global x.y old", "sed s/old/new/ ~/.gitconfig 1<> ~/.gitconfig", "old"),
        ("true", "mkdir -p ~/.config/git; git config -f ~/.config/git/config x.y new", ""),
        ("git config --global include.path more", "git config -f ~/more x.y new", ""),
        ("touch ~/real; ln -s real ~/.gitconfig", "git config -f ~/real x.y new", ""),
        (
            "git config --global includeIf.onbranch:b.path more; git config -f ~/more x.y new",
            "git switch -qc b",
            "",
        ),
    ],
)
def test_a_changed_setting_of_git_applies(ctx, prepare, change, before):
    assert before_and_after(ctx, prepare, "git config x.y", change) == (before, "new")


@pytest.mark.parametrize("file", [".git/config", ".git/config.worktree"])
def test_a_new_folder_of_hooks_is_protected(ctx, file):
    prepare = f"mkdir hooks; git config extensions.worktreeConfig true; touch {file}"
    change = f"printf '[core]\\nhooksPath = hooks\\n' >> {file}"
    look = "echo 2>/dev/null > hooks/pre-commit && echo written"
    assert before_and_after(ctx, prepare, look, change) == ("written", "")


def test_a_replaced_authority_applies(ctx):
    prepare, change = (f"printf -- '{CERTIFICATE.format(t)}' > ~/ca" for t in ("QUFB", "QkJC"))
    look = "grep -x -e QUFB -e QkJC $SSL_CERT_FILE"
    found = before_and_after(ctx, prepare, look, change, SSL_CERT_FILE="{home}/ca")
    assert found == ("QUFB", "QkJC")


def test_a_script_on_the_path_is_hidden_once_it_holds_a_token(ctx):
    prepare = "mkdir ~/bin; printf '#!/bin/sh\\necho plain\\n' > ~/bin/t; chmod +x ~/bin/t"
    change = f"echo 'echo ghp_{'a1B2' * 9}' >> ~/bin/t"
    path = "{home}/bin:" + ctx.env["PATH"]
    assert before_and_after(ctx, prepare, "t", change, PATH=path) == ("plain", "")


@pytest.mark.parametrize("rights", [(), ("network:default connect",)])
def test_a_mount_line_takes_the_place_of_a_generated_file(ctx, rights):
    agent, project, hosts = ctx.agent(*rights), ctx.folder(), ctx.folder() / "hosts"
    hosts.write_text("10.0.0.1 mine\n")
    ctx.ok(f"printf '{hosts}\\t/etc/hosts\\tro\\t-\\n' > $R/agent/{agent}.d/mount")
    assert ctx.ok(f"ctx run --agent {agent} cat /etc/hosts", cwd=project) == "10.0.0.1 mine\n"
    assert "localhost" in ctx.ok("ctx run cat /etc/hosts", cwd=project)
    assert hosts.read_text() == "10.0.0.1 mine\n"


def test_the_generated_files_lie_above_a_mount_line_for_all_of_etc(ctx):
    agent, etc = ctx.agent(), ctx.folder()
    ctx.ok("ctx run true", cwd=(project := ctx.folder()))
    ctx.ok(f"""cp -r $CTX_STATE/user/*/etc/files/. {etc}; echo mine > {etc}/passwd
        printf '{etc}\\t/etc\\tro\\t-\\n' > $R/agent/{agent}.d/mount""")
    assert ctx.ok(f"ctx run --agent {agent} whoami", cwd=project) == "agent\n"


def test_checkpoints_start_afresh_when_their_file_is_removed_under_a_runtime(fresh):
    other = fresh.agent()
    script = f"""git init -q; ctx run sh -c 'seq 99999 > big'; ctx run sh -c 'echo 1 > a'
        rm $CTX_STATE/user/*/checkpoints/*.db
        for agent in {other} coder {other}; do
            ctx run --agent $agent sh -c 'echo 2 > a'; ctx agent undo $agent >&2; cat a
        done"""
    assert fresh.ok(script) == "1\n" * 3


def test_a_control_file_is_read_even_while_the_kernel_gives_its_size_as_0(ctx, monkeypatch):
    agent, stat = Object("agent", f"{ctx.root}/agent/{ctx.agent(model='debug/echo')}"), os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: os.stat_result((*stat(path)[:6], 0, 0, 0, 0)))
        assert agent.read(AgentFile.model) == "debug/echo"


def test_every_generated_file_is_read_only(ctx):
    look = "find /run/cortexfs /etc -path /run/cortexfs/lib -prune -o -type f -writable -print"
    script = f"ctx run sh -c 'test -f /run/cortexfs/settings/maven/.m2/settings.xml && {look}'"
    assert ctx.ok(script, cwd=ctx.folder()) == ""


@pytest.mark.parametrize("change", ["echo b > f", "rm f", "touch missing", "touch d/new"])
def test_file_versions_show_each_kind_of_change(ctx, change):
    folder = ctx.folder()
    ctx.ok("echo a > f; mkdir d; ln -s f link", cwd=folder)

    def settled():
        (versions := FileVersions()).add(*(f"{folder}/{n}" for n in ("link", "d", "missing")))
        return versions if versions.are_current() else None

    versions = wait_for(settled)
    ctx.ok(change, cwd=folder)
    assert not versions.are_current()


def test_a_file_that_has_only_just_changed_never_counts_as_current(tmp_path, monkeypatch):
    monkeypatch.setattr(file_versions.time, "time_ns", lambda: os.stat(tmp_path).st_ctime_ns)
    (versions := FileVersions()).add(str(tmp_path))
    assert not versions.are_current()
