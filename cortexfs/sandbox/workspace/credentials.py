"""What may be shown of a workspace's files that hold both settings and credentials.

Credentials in settings files are recognized by the setting's name and by the form of URLs. One
inside a git alias or a hook may be missed. A settings file above 64 KiB always gets a placeholder.
"""

import re

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import (
    CERTAIN_WORDS,
    KEY_KINDS,
    holds_token,
    is_secret_setting,
    without_login,
)
from cortexfs.sandbox import redaction

# Only a setting's name counts, since a branch or a path may be called anything.
_GIT_SETTING = lazy_pattern(r"(?:^|\])[\s#;]*+([\w-]++)\s*=\s*\"?(?=(.{0,500}))")
_GIT_HEADER = lazy_pattern(r"password=|authorization:", re.IGNORECASE)
# git's `signingKey` only names a key, and its settings that end in `auth` choose a method.
_GIT_SECRET_ENDS = (
    *CERTAIN_WORDS,
    *(f"{kind}key" for kind in KEY_KINDS if kind != "signing"),
    *("pass", "extraheader"),
)

# An agent can write these files, and the search of a long one can take quadratic time.
_MAX_SETTINGS_CHARACTERS = 65536
# In these, a credential can be cut out, so that the other settings still work.
_REDACTED_FILES = lazy_pattern(
    r"(?:.*/)?(?:\.npmrc|\.yarnrc(?:\.yml)?|\.?bunfig\.toml|pip\.conf|gradle\.properties)"
)
_OTHER_FILES = lazy_pattern(
    r".*\.tfvars(?:\.json)?|(?:.*/)?(?:\.pypirc|\.docker/config\.json|\.m2/settings\.xml)"
)


def is_settings_file(path: str) -> bool:
    """Whether a hidden file is of a kind that is masked only while it holds a credential."""
    return bool(_REDACTED_FILES.fullmatch(path) or _OTHER_FILES.fullmatch(path))


def is_git_credential(line: str) -> bool:
    for name, value in _GIT_SETTING.findall(line):
        plain = name.lower().replace("-", "")
        if plain.endswith(_GIT_SECRET_ENDS) or "passw" in plain:
            return True
        if plain != "signingkey" and is_secret_setting(name, value.strip()):
            return True
        # A ref may be called anything, and a URL loses only its login.
        if "/" not in value and holds_token(value):
            return True
    return _GIT_HEADER.search(line) is not None


def settings_to_show(path: str, text: str) -> str:
    """Return what may be shown of a settings file: `text` itself if it holds no credential."""
    if len(text) > _MAX_SETTINGS_CHARACTERS:
        return ""
    # A credential that was commented out may still be valid.
    if not redaction.holds_credential(re.sub(r"(?m)^[\s#;]+", "", text)):
        return text
    return redaction.redact(text) if _REDACTED_FILES.fullmatch(path) else ""


def git_file_to_show(path: str, text: str) -> str:
    """Return a git config, reflog or FETCH_HEAD without its credentials."""
    if path.endswith(("/config", "/config.worktree")):
        lines = text.splitlines(keepends=True)
        text = "".join(line for line in lines if not is_git_credential(line))
    return without_login(text) if "://" in text else text
