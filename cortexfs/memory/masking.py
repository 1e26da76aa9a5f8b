"""Mask credentials in text, before it is stored in memory and again when it is indexed.

These are guesses from well-known formats and from names. A value after a name such as `token` is
masked only if it looks like a value, so that prose and source code stay as they are.

`[secret]` replaces:

- private keys, JSON web tokens, and the keys of well-known services;
- the password in a URL, and the value of an `Authorization` or `Cookie` header;
- a value that follows a name such as `password`, `token` or `api_key`, in a setting, a flag or a
  sentence, if it looks like a value and not like a word or an expression;
- a value that looks random, after a name that also has harmless uses, such as `openai.key`,
  `GITHUB_PAT` or `session.cookie`;
- a random value in a sentence about a key or a token, as in "use this key for staging: …";
- a word or a phrase that is given as a password, as in "my password is tunafish", unless it is a
  common word or describes one, as "expired" does;
- a value of six or more characters with a digit, after the word for password in German, French,
  Spanish, Russian, Chinese, Japanese and some other languages. Other names are known only in
  English.
"""

import re
from functools import cache

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import (
    AUTHORIZATION_SCHEME,
    CERTAIN_NAME,
    CERTAIN_SHORT_WORDS,
    CERTAIN_WORDS,
    FOREIGN_PASSWORD_WORDS,
    PRIVATE_KEY,
    TOKEN,
    TOKEN_STARTS,
    WEBHOOK,
    is_secret_setting,
    named_values,
)
from cortexfs.memory import spoken_secrets

MASK = "[secret]"

_IS = "(?:[:=：—是为為は는은]| (?:ist|lautet|is|est|es|é|är|er|on|to|je|-) )"
_PLAIN = r"A-Za-z_@#$%^&*+!=\-"
_QUOTED = r"""\\?"[^"\n]{4,500}"|'[^'\n]{4,500}'|`[^`\s]{4,500}`"""
# An `&` belongs to the value, unless it starts a URL's next parameter or a shell's next command.
_UNQUOTED = r"""(?:[^\s"'`,;&\\]|&(?=[^\s&])(?![\w.\[\]-]{1,40}=))"""
_EXAMINED = 100
# Only a value's start is examined, or a line of many names would take quadratic time.
_BARE = f"{_UNQUOTED}{{4,{_EXAMINED}}}"
# Each pattern is tried only on text that has one of its words. Its group `value` is masked.
_PATTERNS = (
    (
        ("private key",),
        rf"{PRIVATE_KEY}[A-Z ]{{0,10}}-----\s?"
        r"(?P<value>(?:[\w+/=:,\\\s]|-(?!----)){16,})",
    ),
    (tuple(start.lower() for start in TOKEN_STARTS), rf"(?P<value>{TOKEN}[\w-]*)"),
    (("://",), r"""://[^\s/:@"']{0,200}:(?P<value>[^\s/"'$<{][^\s/"']{0,500})@"""),
    (("hooks",), WEBHOOK),
    (
        ("authorization", "cookie"),
        rf"""(?i:authorization["']?: *["']?{AUTHORIZATION_SCHEME} +|cookie: *(?=\w+=))"""
        r"""(?P<value>[\w.~+/=-]{6,})""",
    ),
    (("bearer",), r"(?i:\bbearer) +(?P<value>(?=[a-z.-]{0,40}[A-Z\d_])[\w.~+/=-]{10,})"),
    (("curl",), r"""\bcurl\b.{0,300}? (?:-u ?|--user[ =])["']?[^\s:]+:(?P<value>[^\s"'$]+)"""),
    (
        ("mysql", "sshpass", " login ", "redis-cli"),
        r"(?:\bmysql\w*\b.{0,200}? -p|sshpass -p ?|\b(?:docker|podman|az|oc) login\b.{0,200}? -p "
        r"|\bredis-cli\b.{0,200}? -a )(?P<value>[^\s$]{4,})",
    ),
    (
        ("</",),
        rf"(?i:<[\w.:-]{{0,40}}{CERTAIN_NAME}>)"
        r"(?P<value>[^\s<${][^<\n]{3,500})</",
    ),
    (
        (": |", ": >"),  # A YAML block whose first line is one word.
        rf"(?i:{CERTAIN_NAME}): [|>][-+]?\s{{2,80}}"
        r"(?P<value>[^\s$<{]\S{3,500})(?![^\r\n])",
    ),
    (
        FOREIGN_PASSWORD_WORDS,
        rf"(?i:{'|'.join(FOREIGN_PASSWORD_WORDS)})"
        rf"[^\n.,;。，；]{{0,40}}?{_IS}[ \t\xa0\"'`«„“「]{{0,4}}"
        rf"(?P<value>(?=[{_PLAIN}]{{0,40}}[0-9])[A-Za-z0-9][{_PLAIN}0-9]{{5,{_EXAMINED - 1}}}+)"
        r"(?![(\[/]|\.[A-Za-z])",
    ),
    (
        (*CERTAIN_WORDS, *CERTAIN_SHORT_WORDS, "key"),
        rf"""(?i:(?P<flag>--[a-z-]{{0,30}})?(?P<name>{CERTAIN_NAME}|(?<=_)key))"""
        r"""(?P<link>\\?["']?[ \t]?[=:][ \t]*"""
        rf"""|(?: (?:for|of|to|on)(?: [\w.-]+){{1,3}})?"""
        r" (?:(?:(?:is|was|has been|has|got) )?(?:changed|set|reset|rotated) to|is(?: now)?|was|to)"
        r":? | )"
        rf"(?=(?P<value>{_QUOTED}|{_BARE}))",
    ),
)
_NO_LITERAL = lazy_pattern(r"[$<{%(\[*/~=]|\.\.?/|\w+://|[A-Za-z_][\w.]*[(\[]|[\d.,]+$|[A-Z_]+$")
_HAS_DIGIT_OR_SYMBOL = lazy_pattern(r"\d|[!@#$%^*+]\w|[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z].*[A-Z]{2}")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def _is_literal(match: re.Match[str]) -> bool:
    """Return whether what follows a name such as `token` is a credential, and not a word."""
    name, link, raw = match["name"], match["link"], match["value"]
    value = raw.strip("\"'`\\").rstrip(".?)")
    is_password = name.lower().startswith(("passw", "passp"))
    if is_password and value.isdecimal() and link != " ":
        return True
    if _NO_LITERAL.match(value) or value.lower() in ("true", "false", "none", "null"):
        return False
    is_odd = bool(_HAS_DIGIT_OR_SYMBOL.search(value)) and " " not in value
    if link == " " and not match["flag"]:
        return is_odd and len(value) >= (6 if is_password else 20)
    is_assigned = link == "=" and name.isupper()
    if is_password:
        ends_line = match.string[match.end("value") : match.end("value") + 1] in ("", "\n")
        is_setting = ":" in link and ends_line and value.isalpha()
        return is_odd or is_assigned or is_setting or bool(match["flag"]) or raw[0] in "\"'\\"
    is_long = len(value) >= 16 and " " not in value and not re.fullmatch(r"[a-z_.]+", value)
    is_key = name.lower() != "key" or name.isupper()
    return (is_odd and len(value) >= 8) or (is_key and is_long and (is_assigned or raw != value))


def _masked_by(pattern: re.Pattern[str], text: str) -> str:
    parts, position = [], 0
    for match in pattern.finditer(text):
        start, end = match.span("value")
        if start >= position and ("name" not in pattern.groupindex or _is_literal(match)):
            if end - start == _EXAMINED and (rest := _compiled(f"{_UNQUOTED}+").match(text, end)):
                end = rest.end()
            # Line numbers must stay true.
            parts += [text[position:start], MASK, "\n" * match["value"].count("\n")]
            position = end
    return "".join([*parts, text[position:]])


def _mask_settings(text: str) -> str:
    """Mask the values that look like secrets, of names such as `GITHUB_PAT`."""
    parts, position = [], 0
    for name, start in named_values(text):
        if start < position:
            continue
        pattern = _compiled(r"[^\s<]+" if text[start - 1] == ">" else f"{_UNQUOTED}+")
        head = pattern.match(text, start, start + _EXAMINED)
        if head and MASK not in head[0] and is_secret_setting(name, head[0].rstrip(".?)")):
            parts += [text[position:start], MASK]
            position = (pattern.match(text, start) or head).end()
    return "".join([*parts, text[position:]])


def _mask_spoken(text: str) -> str:
    parts, position = [], 0
    for start, end in sorted(spoken_secrets.spans(text)):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def mask(text: str) -> str:
    """Return `text` with `MASK` in place of each credential."""
    lowered = text.lower()
    for words, pattern in _PATTERNS:
        if any(word in lowered for word in words):
            text = _masked_by(_compiled(pattern), text)
    return _mask_spoken(_mask_settings(text))
