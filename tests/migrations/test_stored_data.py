"""The migrations of hide files, session indexes and checkpoints from format 1."""

import os

import pytest

from cortexfs.abi.controls import AgentFile
from cortexfs.checkpoints.database import Change, TreeEntry, open_database
from cortexfs.checkpoints.history import History
from cortexfs.migrations import checkpoint_runs, hide_defaults, session_order
from cortexfs.service.instance import Instance

OLD_HIDE = "# Workspace files that the agent cannot read, in the syntax of .gitignore.\n" + (
    ".env .env.* !.env.example !.env.sample !.env.template .envrc .netrc *.pem *.key *.p12 *.pfx"
    " id_rsa id_dsa id_ecdsa id_ed25519 id_*_sk .ssh/ .gnupg/ .aws/ "
).replace(" ", "\n")
NEWER_HIDE = (
    "*.env .env .env.* !.env.example !.env.sample !.env.template !example.env !sample.env "
    "!template.env .envrc .netrc .git-credentials .pgpass .vault-token .terraformrc "
    "credentials.tfrc.json **/.cargo/credentials **/.cargo/credentials.toml **/.gem/credentials "
    "**/.kube/config *.pem *.key *.p12 *.pfx id_rsa id_dsa id_ecdsa id_ed25519 id_*_sk .ssh/ "
    ".gnupg/ .aws/ .npmrc .yarnrc .yarnrc.yml bunfig.toml .pypirc pip.conf gradle.properties "
    "*.tfvars *.tfvars.json **/.docker/config.json **/.m2/settings.xml "
).replace(" ", "\n")


@pytest.fixture
def instance(tmp_path):
    return Instance(*(str(tmp_path / name) for name in ("root", "state", "runtime")))


def stored(tmp_path, path, text):
    file = tmp_path / "state/tree" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OLD_HIDE, AgentFile.hide.default),
        (f"{NEWER_HIDE}mine\n", f"{AgentFile.hide.default}mine\n"),
        (AgentFile.hide.default, AgentFile.hide.default),
        (f"# mine\n{OLD_HIDE}\n!a.pem\n", f"{AgentFile.hide.default}# mine\n\n!a.pem\n"),
        (OLD_HIDE.replace("*.key\n", ""), OLD_HIDE.replace("*.key\n", "")),
        ("", ""),
    ],
    ids=["unedited", "newer", "current", "added to", "edited", "empty"],
)
def test_only_an_unedited_old_default_is_replaced_and_only_once(instance, tmp_path, before, after):
    hide = stored(tmp_path, "agent/mine.d/hide", before)
    for _ in range(2):
        hide_defaults.migrate(instance)
        assert hide.read_text() == after


def test_a_rewritten_file_keeps_its_owner_and_mode(instance, tmp_path):
    hide = stored(tmp_path, "agent/mine.d/hide", OLD_HIDE)
    owner = os.getuid() or 1234
    os.chown(hide, owner, -1)
    hide.chmod(0o440)
    hide_defaults.migrate(instance)
    assert hide.read_text() == AgentFile.hide.default
    assert (hide.stat().st_uid, hide.stat().st_mode & 0o777) == (owner, 0o440)


def test_no_link_in_the_tree_is_followed(instance, tmp_path):
    outside = stored(tmp_path, "../../outside/hide", OLD_HIDE)
    agents = stored(tmp_path, "agent/file.d/policy", "").parents[1]
    (agents / "folder.d").symlink_to(outside.parent)
    (agents / "file.d/hide").symlink_to(outside)
    hide_defaults.migrate(instance)
    assert outside.read_text() == (agents / "file.d/hide").read_text() == OLD_HIDE


@pytest.mark.parametrize("place", ["home/7/agent/coder", "home/7/chat", "shared/team/agent/coder"])
def test_an_index_is_sorted_by_the_times_of_its_sessions(instance, tmp_path, place):
    index = stored(tmp_path, f"{place}/session/index/list", "opened\nremoved\nnew\nb\na\n")
    for name, time in {"opened": 1, "new": 9, "b": 5, "a": 5}.items():
        (session := index.parents[1] / name).mkdir()
        os.utime(session, (time, time))
    for _ in range(2):
        session_order.migrate(instance)
        assert index.read_text() == "new\nb\na\nopened\n"


def test_an_old_run_keeps_its_changes_beside_a_damaged_database(instance, tmp_path):
    with open_database(instance, str(tmp_path)) as db:
        old, new = (TreeEntry("file", 0o644, db.put(data)) for data in (b"old", b"new"))
        number = db.begin(("run", "coder", "s"), db.put(b""), db.put_tree({b"file": old}))
        db.finish(number, db.put_tree({b"file": new}))
    (tmp_path / f"state/user/{os.getuid()}/checkpoints/damaged.db").write_text("no database" * 99)
    for _ in range(2):
        checkpoint_runs.migrate(instance)
        with open_database(instance, str(tmp_path)) as db:
            (span,) = db.spans()
            assert History(db, ()).changes(span) == ([Change(b"file", old, new)], {}, ())
