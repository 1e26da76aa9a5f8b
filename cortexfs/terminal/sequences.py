"""Control sequences in a stream of output: which of them may reach the user's terminal.

The filter is an allowlist: sequences that draw on the screen, and the modes of keys and mouse.
Those for the title, clipboard, links, palette, window and printer are dropped. So are queries,
whose answer the terminal would type into whatever reads it next.
"""

import re

from cortexfs.abi.patterns import lazy_pattern

_SEQUENCE = lazy_pattern(
    r"""\x1b(?:
          \[ (?P<parameters>[0-?]*) (?P<final>[ -/]*[@-~])
        | [\]PX^_k] [^\x07\x1b\x9c\n]* (?:\x07|\x1b\\|\x9c|(?=\n|\x1b[^\\]))
        | (?P<unfinished>(?:\[[0-?]*[ -/]* | [\]PX^_k][^\x07\x1b\x9c\n]*\x1b? | [ -/]*)\Z)
        | (?P<short>[ -/]*[0-~])
    )? | [\x00-\x06\x10-\x1a\x1c-\x1f\x7f-\x9f]""",
    re.VERBOSE,
)
# Output that has no sequence but these, as most big output does, needs no second look.
_TEXT_AND_STYLES = lazy_pattern(r"(?:[^\x00-\x06\x10-\x1f\x7f-\x9f]++|\x1b\[[0-9;:]{0,64}+m)*+")
_MAX_LENGTH = 2048
_DRAWING = {*"@ABCDEFGHIKLMPSTXZ`abdefgmrsu", " q"}
_SHORT = {*"78DEHM", "(B", "(0", ")B", ")0"}
_SCREENS = ("47", "1047", "1049")
# Cursor keys, origin, wrap, blink, cursor, mouse and focus reports, paste, synchronised output.
_MODES = {"1", "6", "7", "12", "25", "1000", "1002", "1003", "1004", "1006", "2004", "2026"}
_ON_BY_DEFAULT = ("7", "25")
_INPUT_MODES = {"1", "1000", "1002", "1003", "1004", "1006", "2004"}
# Titles, links, marks at prompts, and the stack of titles.
_HARMLESS = lazy_pattern(
    r"\x1b\](?:[0128]|133);[^\x00-\x1f\x7f-\x9f]*(?:\x07|\x1b\\)|\x1b\[2[23](?:;[012])*t"
)
# Notifications, and progress. Some terminals take any other number after the 9 as a command.
_NOTIFICATION = lazy_pattern(
    r"\x1b\](?:9;(?:4;|(?![0-9]+[;\x07\x1b]))|777;notify;)[^\x00-\x1f\x7f-\x9f]*(?:\x07|\x1b\\)"
)
# Status, cursor, attributes, version, keyboard, modes, sizes and colours. A mode's number is all
# that a terminal repeats of them.
QUERY = lazy_pattern(
    r"\x1b\[(?:[56]n|\?6n|>?0?c|>0?q|\?u|\??[0-9]{1,4}\$p|1[468]t)"
    r"|\x1b\](?:1[012]|4;[0-9]{1,3});\?(?:\x07|\x1b\\)"
)
_KEYBOARD_MODE = lazy_pattern(r"\x1b\[(?:[<>=][0-9;]*u|>4(?:;[012]?)?m)")
_MAX_KEYBOARD_MODES = 8


def split_unfinished(text: str) -> tuple[str, str]:
    """Split output before a sequence that its end cuts off."""
    earliest = max(0, len(text) - _MAX_LENGTH)
    if (last := text.rfind("\x1b", earliest)) < 0:
        return text, ""
    # The last escape may be the first half of a string's terminator.
    for start in (text.rfind("\x1b", earliest, last), last):
        match = _SEQUENCE.match(text, start) if start >= 0 else None
        if match and match["unfinished"] is not None:
            return text[:start], text[start:]
    return text, ""


def without_stray_bytes(text: str) -> str:
    """Replace the surrogates that stand for bytes which were not UTF-8."""
    return (
        text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
    )


class SequenceFilter:
    """Filters one stream, in pieces that may split a sequence, and tracks the modes it sets."""

    _keeps_styles = True

    def __init__(self, *, input_modes: bool = True) -> None:
        self._allowed = {*_SCREENS, *_MODES} - (set() if input_modes else _INPUT_MODES)
        self._held = ""
        # For each setting that has left its default: what set it, and what would undo that.
        self._changes: dict[str, tuple[str, str]] = {}

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        plain = _TEXT_AND_STYLES.match(text) if self._keeps_styles else None
        end = plain.end() if plain else 0
        start = max(0, text.rfind("\x1b", 0, end))  # The last style is still to be noted.
        if not text.startswith("\x1b", start):
            start = end
        return text[:start] + _SEQUENCE.sub(self._replace, text[start:])

    def _replace(self, match: re.Match[str]) -> str:
        if match["unfinished"] is not None:
            # Only its start and its end decide how it goes on.
            whole = match[0]
            self._held = whole if len(whole) <= _MAX_LENGTH else whole[:_MAX_LENGTH] + whole[-1]
            return ""
        return self._allowed_form(match) if len(match[0]) <= _MAX_LENGTH else ""

    def _note(self, setting: str, sequence: str, undo: str) -> str:
        if sequence == undo:
            self._changes.pop(setting, None)
        else:
            self._changes[setting] = sequence, undo
        return sequence

    def _mode(self, number: str, final: str) -> str:
        if number not in self._allowed:
            return ""
        setting = "screen" if number in _SCREENS else number
        if setting == "screen" and final == "l" and setting not in self._changes:
            return ""  # It would move the cursor to wherever it was last saved.
        undo = f"\x1b[?{number}{'h' if number in _ON_BY_DEFAULT else 'l'}"
        return self._note(setting, f"\x1b[?{number}{final}", undo)

    def _allowed_form(self, match: re.Match[str]) -> str:
        whole, short = match[0], match["short"]
        parameters, final = match["parameters"], match["final"]
        if short in ("=", ">"):
            return self._note("keypad", whole, "\x1b>")
        if short in ("(0", "(B"):
            return self._note("characters", whole, "\x1b(B")
        if short == "c":
            return self.undo() + "\x1b[H\x1b[2J"
        if not final:
            return whole if short in _SHORT else ""
        if parameters.startswith("?") and final in ("h", "l"):
            return "".join(self._mode(number, final) for number in parameters[1:].split(";"))
        if parameters.strip("0123456789;:"):
            return ""
        if final in ("h", "l") and parameters == "4":
            return self._note("insert", whole, "\x1b[4l")
        if final == "m":
            self._note("style", whole if parameters.strip("0") else "\x1b[m", "\x1b[m")
        elif final == " q":
            self._note("cursor", whole, "\x1b[0 q")
        elif final == "r":
            undo = "\x1b7\x1b[r\x1b8"
            self._note("region", whole if parameters else undo, undo)
        # Erasing with 3 would clear the user's own scrollback.
        return whole if final in _DRAWING or (final == "J" and parameters in "012") else ""

    def state(self) -> str:
        """Return the sequences that put a terminal in the modes that this stream has set."""
        return "".join(sequence for sequence, _ in self._changes.values())

    def undo(self) -> str:
        """Return the sequences that reset those modes, and forget them."""
        changes, self._changes, self._held = self._changes, {}, ""
        return "".join(undo for _, undo in reversed(changes.values()))


class SequenceStripper(SequenceFilter):
    """Removes every sequence and keeps only the text, for a model or a file."""

    _keeps_styles = False

    def _allowed_form(self, match: re.Match[str]) -> str:
        return ""


class InteractiveFilter(SequenceFilter):
    """For a program that has the terminal to itself: adds titles, links, notifications and keys.

    While `allows_input` is set, it also passes the queries whose answers hold no text of the
    program's choosing, and the modes that make a terminal report keys and the mouse.
    """

    def __init__(self) -> None:
        super().__init__()
        self._allowed |= {"5", "1007", "1015", "2027"}
        self._keyboard_modes: list[str] = []
        self.allows_input = False
        self.has_asked = False
        """Whether the terminal may have been made to send something that nobody typed."""

    def _mode(self, number: str, final: str) -> str:
        if number in _INPUT_MODES and final == "h":
            if not self.allows_input:
                return ""
            self.has_asked |= number not in ("1", "2004")
        return super()._mode(number, final)

    def _keyboard_mode(self, whole: str) -> str:
        """Track xterm's modifyOtherKeys, and the stack of kitty's keyboard protocol."""
        if whole.endswith("m"):
            return self._note("other keys", whole, "\x1b[>4m")
        stack = self._keyboard_modes if "keyboard" in self._changes else []
        if whole.startswith("\x1b[<"):
            stack = stack[: -max(1, int(whole[3:-1].partition(";")[0] or 1))]
        elif whole.startswith("\x1b[>") or not stack:
            stack = [*stack, whole][-_MAX_KEYBOARD_MODES:]
        else:  # It changes the top entry, which must still be pushed first.
            stack = [*stack[:-1], stack[-1].partition("\x1b[=")[0] + whole]
        self._keyboard_modes, undo = stack, "\x1b[<99u\x1b[=0u"
        self._note("keyboard", "".join(stack) or undo, undo)
        return whole

    def _allowed_form(self, match: re.Match[str]) -> str:
        whole = match[0]
        if _HARMLESS.fullmatch(whole) or _NOTIFICATION.fullmatch(whole):
            return whole
        if self.allows_input and QUERY.fullmatch(whole):
            self.has_asked = True
            return whole
        if self.allows_input and _KEYBOARD_MODE.fullmatch(whole):
            return self._keyboard_mode(whole)
        return super()._allowed_form(match)
