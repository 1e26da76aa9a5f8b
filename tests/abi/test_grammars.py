import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortexfs.abi import frames, frontmatter, names, text
from cortexfs.abi.controls import TABLES, AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import narrows, parse_mount
from cortexfs.abi.policy import Right, allows, parse_label, parse_policy

CONTROLS = [control for table in TABLES.values() for control in table.values()]
RULE = "allow a_t tool:fs.read execute"


@pytest.mark.parametrize("name", ["", ".", "-a", "a/b", "a\n", "é", "a.d", "a.sock", "x" * 65])
def test_these_are_no_names(name):
    assert not names.is_name(name)


def test_the_key_of_a_directory_is_fnv_1a():
    assert names.cwd_key("foobar") == "cwd-85944171f73967e8"


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{RULE}\r\n",
        f"\n\n  {RULE.replace(' ', '   ')}  \n\n",
        f"# a comment\n{RULE}  # and another",
        RULE.replace(" ", "\t"),
        RULE.replace(" ", "\u00a0"),
        f"# old Mac\r{RULE}\r",
    ],
)
def test_a_control_file_means_the_same_however_it_was_saved(saved):
    assert AgentFile.policy.load(saved.encode()) == parse_policy(RULE)


@pytest.mark.parametrize(
    "name,content,cause",
    [
        ("policy", b"deny a_t tool:x execute", "expected: allow"),
        ("policy", b"allow a_t tool:x read", "no permission"),
        ("policy", b"allow a_t mount:/etc read", "no mount:/etc"),
        ("policy", RULE.encode("utf-16"), "line 1 is not UTF-8"),
        ("system.md", b"ok\ncaf\xe9", "line 2 is not UTF-8"),
        ("prompt.template.md", b"{{sytem}}", "unknown placeholder"),
        ("model", b"main\nhelper\n", "one value"),
        ("limits", b"steps=0", "at least 1"),
        ("limits", b"cost=nan", "not a number"),
        ("limits", b"cost=1,5", "not a number"),
        ("mount", b"/a /proc/x ro", "nothing can be mounted"),
        ("mount", b"/a / ro", "nothing can be mounted"),
        ("mount", b"~/a /a ro", "absolute"),
        ("mount", b"/a /b ro,exec", "expected"),
        ("mount", b"/a /\t/b\tro", "ends in a space"),
        ("env", b"1X=2", "cannot name"),
        ("uid", b"-1", "whole number"),
    ],
)
def test_an_invalid_control_file_names_its_cause(name, content, cause):
    with pytest.raises(CtxError, match=cause):
        TABLES["agent"][name].load(content)


def test_a_rule_grants_only_its_exact_right_to_its_own_subject():
    policy, right = parse_policy(RULE), Right("tool", "fs.read", "execute")
    assert allows(policy, parse_label("user:role:a_t:s0:c1"), right)
    assert not allows(policy, "b_t", right) and not allows(policy, "a_t", right._replace(name="fs"))


@pytest.mark.parametrize(
    "asked,fits",
    [("/a /b ro", True), ("/a/c /b/c ro", True), ("/a /b rw", False), ("/ab /b ro", False)],
)
def test_a_mount_may_only_be_narrowed(asked, fits):
    assert narrows(parse_mount(asked), parse_mount("/a /b ro")) == fits


@pytest.mark.parametrize("source", ["/a /b ro\n/etc", "/a #b"])
def test_a_mount_from_a_model_cannot_mean_another_once_it_is_written(source):
    with pytest.raises(CtxError, match="line break or a comment"):
        parse_mount(f"{source}\t/b\tro")


def test_nesting_is_counted_outside_strings_alone():
    assert frames.parse("[" * 128 + r'"[[\"[[\\"' + "]" * 128, "it")
    with pytest.raises(CtxError, match="128"):
        frames.parse("[" * 129 + "]" * 129, "it")


PIECES = st.sampled_from(
    [*'=:/#,\t\n\r {}[]"\\!*-.019e', "allow ", "a_t ", "tool:", "ro", "http://", "---\n", "steps"]
)
INPUT = st.binary(max_size=40) | st.lists(PIECES | st.text(max_size=3)).map(
    lambda p: "".join(p).encode()
)


@settings(max_examples=3 * settings().max_examples)
@given(INPUT)
def test_every_parser_takes_its_input_or_gives_our_own_error(data):
    for parse in (*(control.load for control in CONTROLS), lambda data: frames.parse(data, "it")):
        with contextlib.suppress(CtxError):
            parse(data)
    fields, body = frontmatter.split(f"---\n{text.decode(data)}\n---\nbody")
    assert isinstance(fields, dict) and body.endswith("body")
    assert all(c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f") for c in text.escape(body))
