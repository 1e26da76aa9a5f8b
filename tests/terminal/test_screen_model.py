"""The screen model shows what a terminal would, and its drawing gives another terminal the same."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.terminal.lazy_screen import LazyScreen
from cortexfs.terminal.screen_model import ScreenModel
from cortexfs.terminal.sequences import InteractiveFilter, split_unfinished
from cortexfs.terminal.styles import StyledText, TextStyle
from cortexfs.terminal.user_terminal import split_at_detach


def shown(output, rows=4, columns=10):
    (model := ScreenModel(rows, columns)).feed(output)
    return model


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("main\x1b[?1049h\x1b[Hother", "other"),
        ("main\x1b[?1049h\x1b[Hother\x1b[?1049l!", "main!"),
        ("123456789漢字", "123456789\n漢字"),
        ("漢字\rx", "x 字"),
        ("\u2714\ufe0f done e\u0301", "\u2714\ufe0f done e\u0301"),
        ("a\r\nb\r\nc\x1b[S", "b\nc"),
        ("a\r\nb\x1b[2T", "\n\na\nb"),
        ("-\x1b[4b", "-----"),
        ("\x1b(0lqk\x1b(Bq", "┌─┐q"),
        ("a\x1b[sbc\x1b[uX\x1b[uY", "aYc"),
        ("a\r\nb\r\nc\r\nd\x1b[2;3r\x1b[3H\nX", "a\nc\nX\nd"),
        ("\x1b[>1u\x1b[>4;2m\x1b[2 q\x1b]0;title\a\x1b[1;2;3Aok", "ok"),
    ],
)
def test_it_shows_what_a_terminal_would(output, text):
    assert shown(output).contents().text == text


def test_styles_keep_the_palette_and_true_colour():
    output = "\x1b[2;91ma\x1b[0;38;5;200;48;2;1;2;3mb\x1b[0;4:3;38:2::255:0:16mc\x1b[m\x1b[?25l"
    contents = shown(output).contents()
    assert contents.cursor is None
    assert contents.lines[0] == [
        StyledText("a", TextStyle(9, dim=True)),
        StyledText("b", TextStyle(200, "#010203")),
        StyledText("c", TextStyle("#ff0010", underline=True)),
    ]


def test_lines_wrap_anew_at_another_size_and_none_is_lost():
    model = shown("first\r\nabcdefghijklmn\r\n$ ")
    model.resize(4, 5)
    assert (model.contents().text, model.contents().cursor) == ("abcde\nfghij\nklmn\n$", (3, 2))
    model.resize(4, 20)
    assert model.contents().text == "first\nabcdefghijklmn\n$"


NUMBER = st.sampled_from(["", "0", "1", "2", "3", "9", "9999"])
PIECES = st.one_of(
    st.sampled_from(["abc", "0123456789", "漢", "e\u0301", "\r\n", "\n", "\r", "\b", "\t"]),
    st.sampled_from(["\x1b[?1049h", "\x1b[?1049l", "\x1bM", "\x1b7", "\x1b8", "\x1bc"]),
    st.sampled_from(["\x1b[m", "\x1b[1;31m", "\x1b[44m", "\x1b[38;2;1;2;3m"]),
    st.builds("\x1b[{}{}".format, NUMBER, st.sampled_from("@ABCDEFGIJKLMPSTXZ`abde")),
    st.builds("\x1b[{};{}{}".format, NUMBER, NUMBER, st.sampled_from("Hr")),
)


@given(st.lists(PIECES, max_size=30), st.integers(1, 6), st.integers(2, 14), st.booleans())
def test_the_drawing_gives_a_fresh_terminal_the_same_screen(pieces, rows, columns, with_history):
    model = shown("".join(pieces[::2]))
    model.resize(rows, columns)
    model.feed("".join(pieces[1::2]))
    other = shown(model.drawing(with_history=with_history), rows, columns)
    assert other.contents() == model.contents()
    for each in (model, other):
        each.feed("\x1b[?1049l")
    assert other.contents().text == model.contents().text


async def test_of_a_flood_the_end_and_the_modes_are_kept():
    screen = LazyScreen((4, 20), lambda answers: None)
    screen.add("main\x1b[?1049h\x1b[?2004h\x1b[>1u\x1b[>3u\x1b[<u")
    for number in range(200):
        screen.add(f"line {number}\r\n" * 5000)
    model = await screen.model()
    assert model.contents().text == "line 199\nline 199\nline 199"
    assert screen.modes() == "\x1b[?2004h\x1b[>1u" and "\x1b[?1049h" in model.drawing()


@pytest.mark.parametrize("sequence", ["\x1b[?1049h", "\x1b]11;?\x1b\\", "\x1b(0"])
def test_output_is_split_before_a_sequence_that_is_cut_off(sequence):
    for length in range(1, len(sequence)):
        assert split_unfinished("\x1b[ma" + sequence[:length]) == ("\x1b[ma", sequence[:length])
    assert split_unfinished("a" + sequence) == ("a" + sequence, "")


@pytest.mark.parametrize("key", [b"\x1d", b"\x1b[93;5u", b"\x1b[93;133:1u", b"\x1b[27;5;93~"])
def test_the_detach_key_is_known_in_each_keyboard_mode(key):
    assert split_at_detach(b"a\x1b[93;3u" + key + b"b") == (b"a\x1b[93;3u", True)


def test_notifications_pass_and_a_terminals_commands_do_not():
    passing = f"\a\x1b]9;3 tests {'x' * 300}\a\x1b]9;4;1;50\a\x1b]777;notify;Title;Body\x1b\\"
    assert InteractiveFilter().feed(passing) == passing
    assert InteractiveFilter().feed("\x1b]9;7;calc\a\x1b]9;5\a\x1b]777;other;x\a") == ""
