"""Comments that a user types into a patch reach the agent with their file, line and code."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.operations.patch_comments import Comment, as_reply, find_comments
from harness.tasks import Desk, shell

PATCH = """\
# Write comments.

diff --git a/src/a b.py b/src/a b.py
--- a/src/a b.py
+++ b/src/a b.py
@@ -10,4 +20,4 @@ def f():
 first
 
-old
+new  
 first
diff --git a/two b/two
new file mode 100644
--- /dev/null
+++ b/two
@@ -0,0 +1,2 @@
+-- dashes
+new
"""  # noqa: W291, W293


def places(edited):
    return [(c.path, c.line, c.is_removed, c.text) for c in find_comments(PATCH, edited)]


def below(line, text, occurrence=0):
    lines = PATCH.split("\n")
    at = [number for number, other in enumerate(lines) if other == line][occurrence] + 1
    return "\n".join([*lines[:at], text, *lines[at:]])


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (below("+new  ", "why?"), ("src/a b.py", 22, False, "why?")),
        (below("-old", "# keep\n\nthis"), ("src/a b.py", 12, True, "# keep\n\nthis")),
        (below(" first", "- a list", 1), ("src/a b.py", 23, False, "- a list")),
        (below("+new", "+ and this"), ("two", 2, False, "+ and this")),
        (below("+++ b/two", "rename it"), ("two", 0, False, "rename it")),
        ("add a test\n" + PATCH, ("", 0, False, "add a test")),
        (PATCH.replace("+-- dashes", "+-- dashes  <- typo"), ("two", 1, False, "<- typo")),
        (PATCH[PATCH.index("diff --git a/two") :] + "last", ("two", 2, False, "last")),
    ],
)
@pytest.mark.parametrize("saved", ["as it is", "with CRLF", "with its spaces stripped"])
def test_a_comment_belongs_to_the_line_above_it(edited, expected, saved):
    if saved == "with CRLF":
        edited = edited.replace("\n", "\r\n")
    elif saved != "as it is":
        edited = "\n".join(line.rstrip() for line in edited.split("\n"))
    assert places(edited) == [expected]


@given(st.sets(st.integers(0, PATCH.count("\n") - 1)))
def test_every_comment_is_found_wherever_it_is(numbers):
    lines = [
        f"{line}\nnote {n}" if n in numbers else line for n, line in enumerate(PATCH.split("\n"))
    ]
    assert [place[3] for place in places("\n".join(lines))] == [
        f"note {n}" for n in sorted(numbers)
    ]


def test_a_reply_quotes_the_code():
    comments = [Comment("good"), Comment("why?", "a.py", 3, (" x", "+y"))]
    assert as_reply(comments).split("\n\n")[::2] == ["good", "a.py:3\n>  x\n> +y\nwhy?"]


def test_replying_in_an_editor(ctx):
    desk = Desk(ctx)
    name = desk.new(shell("sed -i s/5/five/ a"))
    desk.wait(name)

    def editing(editor):
        return f"TMPDIR=$PWD/build EDITOR={shlex.quote(editor)} ctx task reply {name}"

    comment = "sed -i '/^+five/a spell it FIVE'"
    assert "no comment" in desk.fails(2, editing("true"))
    assert "kept in" in desk.fails(1, editing(f"""{comment} "$1"; false"""))
    desk.ok(f"grep -q FIVE build/{name}-*.diff; {editing(comment)}")
    desk.wait(name)
    said = [message["content"] for message in desk.messages(name) if message["role"] == "user"]
    assert len(said) == 2 and said[1].endswith("a:5\n>  4\n> -5\n> +five\nspell it FIVE")
