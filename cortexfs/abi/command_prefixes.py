"""The starts of shell commands, such as `git status`, that a user can approve for a session.

Only a plain command has any: words and quotes, joined by pipes, `&&`, `||` or `;`. Whatever could
make the shell run or write something else, such as `$(…)` or a redirection, must be approved whole.
"""

import itertools
import re

from cortexfs.abi.patterns import lazy_pattern

Prefix = tuple[str, ...]

_SPECIAL = lazy_pattern(r"[$`\\#!\0-\x1f\x7f-\xa0]")
_QUOTED = lazy_pattern("'([^']*)'|\"([^\"]*)\"")
_TOKEN = lazy_pattern(
    r" (?:2>&1|[12]?> ?/dev/null)(?=[ ;|]|\Z)"  # A harmless redirection, which is left out.
    rf"""|((?:[^ '"();<>|&]|{_QUOTED.pattern})+|[();<>|&]+|['"])"""
)
_JOINERS = ("|", "&&", "||", ";")
_OPERATOR = lazy_pattern(r"""[();<>|&]+|['"]""")
_WORD = lazy_pattern(r"[\w./][\w./:+-]*", re.ASCII)
_SUBCOMMAND = lazy_pattern(r"[a-z][a-z:-]*")
# Each of these runs whatever its arguments say, so its name alone would allow everything.
_RUNNER = lazy_pattern(
    r"(?:.*/)?(?:(?:ba|da|z|fi)?sh|python[\d.]*|node|perl|ruby|npx|uvx|source|\.)"
)
_WRAPPER = lazy_pattern(
    r"(?:.*/)?(?:env|sudo|xargs|timeout|time|nice|nohup|exec|eval|command|builtin|watch|tsh"
    r"|setsid|stdbuf|ionice|taskset|chrt|flock|strace|ltrace|gdb|script|parallel|busybox|[gm]?awk"
    r"|su|doas|ssh|chroot|unshare|nsenter|xvfb-run"
    r"|if|then|else|elif|for|while|until|do|case|function|coproc|export|alias|trap"
    r"|declare|typeset|local|readonly|unset|read|mapfile|readarray|let|set|shopt|hash|enable|fc)"
)
# These do what their subcommand says, so an option in its place leaves that open.
_HAS_SUBCOMMANDS = lazy_pattern(
    r"(?:.*/)?(?:git|npm|pnpm|yarn|uv|poetry|pip[\d.]*|cargo|go|docker)"
)
# Programs that usually only read or print, and the options with which they do more.
_ACTING_OPTIONS = {
    "find": ("-exec", "-ok", "-delete", "-fprint", "-fls"),
    "printf": ("-v",),
    "rg": ("--pre", "--hostname-bin"),
}


def _unquoted(word: str) -> str:
    return _QUOTED.sub(r"\1\2", word)


def _may_act(words: list[str]) -> bool:
    """Whether a command has one of the acting options, or a pattern that could become one."""
    options = _ACTING_OPTIONS.get(_unquoted(words[0]).rpartition("/")[2], ())
    return bool(options) and any(
        _unquoted(word).startswith(options) or re.search(r"[*?\[{]", _QUOTED.sub("", word))
        for word in words[1:]
    )


def _simple_commands(command: str) -> list[list[str]]:
    """Return the words of each command, or nothing if the line is not plain."""
    if _SPECIAL.search(command := command.strip(" \t\n")):
        return []
    tokens = (match[1] for match in _TOKEN.finditer(command) if match[1])
    groups = itertools.groupby(tokens, _JOINERS.__contains__)
    commands = [list(words) for is_joiner, words in groups if not is_joiner]
    if any(map(_OPERATOR.fullmatch, itertools.chain(*commands))) or any(map(_may_act, commands)):
        return []
    return [list(map(_unquoted, words)) for words in commands]


def _prefix(words: list[str]) -> Prefix:
    """Return the words up to the first that names what is run, and not what runs it."""
    for at, word in enumerate(words):
        if at and (word in ("run", "exec") or (word == "-m" and _RUNNER.fullmatch(words[at - 1]))):
            continue
        if not _WORD.fullmatch(word) or _WRAPPER.fullmatch(word):
            break
        following = "".join(words[at + 1 : at + 2])
        is_open = _RUNNER.fullmatch(word) or _HAS_SUBCOMMANDS.fullmatch(word)
        if not (
            is_open or following in ("run", "exec") or (not at and _SUBCOMMAND.fullmatch(following))
        ):
            return tuple(words[: at + 1])
    return ()


def prefixes_of(command: str) -> list[Prefix]:
    """Return the prefix of each command in a line, or nothing if one of them has none."""
    found = list(dict.fromkeys(map(_prefix, _simple_commands(command))))
    return found if all(found) else []


def is_covered(command: str, approved: set[Prefix]) -> bool:
    """Whether each command in a line starts with an approved prefix."""
    commands = _simple_commands(command)
    return bool(commands) and all(
        any(tuple(words[: len(prefix)]) == prefix for prefix in approved) for words in commands
    )


def _has_prefix(words: list[str], prefix: Prefix) -> bool:
    wanted = [prefix[0].rpartition("/")[2], *(word for word in prefix[1:] if word[0] != "-")]
    if not {word for word in prefix[1:] if word[0] == "-"} <= {
        w.partition("=")[0] for w in words
    } | {*words}:
        return False
    matched: set[int] = set()  # How many of the wanted words each possible reading has had.
    for before, word in itertools.pairwise(["", *words]):
        following = {count + 1 for count in matched if word == wanted[count]}
        if word.rpartition("/")[2] == wanted[0]:
            following.add(1)
        if len(wanted) in following:
            return True
        may_be_option = word.startswith("-") or before.startswith("-")
        matched = following | matched if may_be_option else following
    return False


def mentions(command: str, prefix: Prefix) -> bool:
    """Whether a line spells out a command that has this prefix, whatever else the line holds.

    It looks into quotes and substitutions, and past wrappers and options, as in `git -C x push`.
    It cannot see what a script, an alias or a variable stands for.
    """
    plain = re.sub(r"""\\\n|['"\\]""", "", command)
    return any(_has_prefix(part.split(), prefix) for part in re.split(r"[;&|()`\n]", plain))
