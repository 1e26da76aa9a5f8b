"""A change to a control file is applied whole or not at all, however it is written."""

import errno
import os

import pytest

GOOD = "allow a_t tool:fs.read execute\n"
OTHER = "allow a_t tool:fs.list execute\n"


@pytest.fixture
def policy(ctx, request):
    folder = ctx.root / f"agent/a{abs(hash(request.node.name))}.d"
    folder.mkdir()
    (folder / "policy").write_text(GOOD)
    return folder / "policy"


VIM = """vim -u NONE -i NONE -N -es --cmd 'set backupcopy={} backupskip= writebackup' \
    -c 'call setline(1, readfile("new"))' -c wq $F"""
WRITERS = {
    "redirect": 'echo "$(cat new)" > $F',
    "tee": "tee $F < new",
    "cp": "cp new $F",
    "cat": "cat new > $F",
    "mv across filesystems": "mv new $F",
    "install": "install -m 644 new $F",
    "sed": 'sed -i "1c $(cat new)" $F',
    "sed with a backup": 'sed -i.bak "1c $(cat new)" $F',
    "rename": "cp new $F.tmp && mv $F.tmp $F",
    "vim in place": VIM.format("yes"),
    "vim by rename": VIM.format("no"),
    "ctx set": "ctx set $F - < new",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_way_of_writing_applies_a_valid_change_and_refuses_an_invalid(ctx, policy, writer):
    env = {"F": str(policy)}
    (ctx.work / "new").write_text("nonsense\n")
    assert ctx.sh(WRITERS[writer], env=env).returncode != 0
    assert policy.read_text() == GOOD
    assert "line 1 (nonsense): expected: allow" in policy.with_name("log").read_text()
    (ctx.work / "new").write_text(OTHER)
    ctx.ok(WRITERS[writer], env=env)
    assert policy.read_text() == OTHER
    assert policy.stat().st_size == len(OTHER)


def test_a_late_failure_undoes_what_the_same_handle_had_committed(ctx, policy):
    script = f"{{ /bin/echo {OTHER.strip()}; grep -q fs.list {policy} && echo bad; }} > {policy}"
    assert "Invalid argument" in ctx.fails(1, script)
    assert policy.read_text() == GOOD
    assert "line 2 (bad)" in policy.with_name("log").read_text()


def test_a_half_written_file_is_never_seen(policy):
    with open(policy, "wb", buffering=0) as file:
        file.write(OTHER.encode())
        assert policy.read_text() == GOOD
    assert policy.read_text() == OTHER


def test_an_unfinished_last_line_fails_at_close(policy):
    fd = os.open(policy, os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"allow a_t tool:x")
    with pytest.raises(OSError) as caught:
        os.close(fd)
    assert caught.value.errno == errno.EINVAL
    assert policy.read_text() == GOOD


@pytest.mark.parametrize("script", [": > $F", "truncate -s 0 $F", "cp /dev/null $F"])
def test_a_truncation_alone_empties_the_file(ctx, policy, script):
    assert ctx.ok(f"{script}; cat $F; stat -c %s $F", env={"F": str(policy)}) == "0\n"


def test_an_append_does_not_join_a_last_line_that_has_no_newline(ctx, policy):
    policy.write_text(GOOD.strip())
    ctx.ok(f"echo {OTHER.strip()} >> {policy}")
    assert policy.read_text() == GOOD + OTHER


def test_appends_at_once_lose_no_line(ctx, policy):
    ctx.ok(f"for i in $(seq 30); do echo allow a_t tool:t$i execute >> {policy} & done; wait")
    assert len(set(policy.read_text().splitlines())) == 31


def test_one_open_sees_one_version(policy):
    with open(policy, "rb", buffering=0) as file:
        start = file.read(5)
        policy.write_text("# something else altogether, and longer too\n")
        assert start + file.read() == GOOD.encode()


def test_a_file_past_the_limit_is_refused_by_name(ctx, policy):
    assert "too large" in ctx.fails(1, f"head -c 1100000 <(yes '# x') > {policy}")
    assert "1 MiB" in ctx.fails(2, f"ctx set {policy} - < <(yes '# x')")
    assert policy.read_text() == GOOD


def test_a_bad_line_deep_in_a_large_file_is_refused_with_its_number(ctx, policy):
    ctx.fails(1, f"(for i in $(seq 3000); do echo {GOOD.strip()}; done; echo bad) > {policy}")
    assert "line 3001 (bad)" in policy.with_name("log").read_text()


def test_bad_json_is_refused_and_good_json_may_come_line_by_line(ctx):
    schema = ctx.own_home / "tool/mine.d/schema"
    ctx.ok(f'mkdir {schema.parent}; printf \'{{\\n"type":\\n"object"}}\\n\' > {schema}')
    ctx.fails(1, f"echo nonsense > {schema}")
    assert "not valid JSON" in ctx.fails(2, f"ctx set {schema} '{{'")
    assert "128" in ctx.fails(2, f"ctx set {schema} -", input='{"a":' * 200 + "1" + "}" * 200)
    assert schema.read_text() == '{\n"type":\n"object"}\n'


def test_nothing_but_a_checked_file_can_take_a_controls_name(ctx, policy):
    for script in ("ln -sf /etc/passwd $F", "ln $F $F.link", "mkfifo $F.p && mv $F.p $F"):
        assert ctx.sh(script, env={"F": str(policy)}).returncode != 0
    assert policy.read_text() == GOOD


def test_only_root_may_name_another_identity(either):
    folder = either.root / "agent/who.d"
    either.ok(f"mkdir {folder}; id -u > {folder}/uid; id -g > {folder}/gid")
    assert either.ok(f"cat {folder}/owner") == f"{either.uid}\n"
    for name in ("uid", "gid", "groups", "owner"):
        done = either.sh(f"ctx set {folder}/{name} 1234")
        assert done.returncode == (0 if either.uid == 0 else 13)
        assert either.uid == 0 or "only root" in done.stderr
