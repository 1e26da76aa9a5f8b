"""What may be shown of a workspace's files that hold both settings and credentials."""

import re

from cortexfs.sandbox import redaction

# Only a setting's name counts, since a branch or a path may be called anything.
_GIT_SETTING = re.compile(
    r"(?:^|\])[\s#;]*[\w-]*(?:extraheader|token|passw\w{0,16}|pass|secret|(?:api|access)-?key)\s*="
    r"|password=|authorization:",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"""(?<=://)[^\s/"':]*:[^\s/"']*@|(?<=[?&])\w*token=[^\s&"']+""")
_URL_USER = re.compile(r"""(?:(?<=http://)|(?<=https://))[^\s/"':]+@""")
_URL_TOKEN = re.compile(r"""https?://(?:gh[a-z]_|github_pat_|glpat-|[^\s/"':]{20})[^\s/"':]*@""")

# An agent can write these files, and the search of a long one can take quadratic time.
_MAX_SETTINGS_CHARACTERS = 65536
# In these, a credential can be cut out, so that the other settings still work.
_REDACTED_FILES = re.compile(
    r"(?:.*/)?(?:\.npmrc|\.yarnrc(?:\.yml)?|\.?bunfig\.toml|pip\.conf|gradle\.properties)"
)
_OTHER_FILES = re.compile(
    r".*\.tfvars(?:\.json)?|(?:.*/)?(?:\.pypirc|\.docker/config\.json|\.m2/settings\.xml)"
)


def without_login(text: str) -> str:
    """Remove the user, password and token from each URL. An ssh URL keeps its user."""
    return _URL_USER.sub("", _URL_LOGIN.sub("", text))


def has_login(text: str) -> bool:
    """Whether a URL holds a password, or a token in place of the user's name."""
    return bool(_URL_LOGIN.search(text) or _URL_TOKEN.search(text))


def is_settings_file(path: str) -> bool:
    """Whether a hidden file is of a kind that is masked only while it holds a credential."""
    return bool(_REDACTED_FILES.fullmatch(path) or _OTHER_FILES.fullmatch(path))


def is_git_credential(line: str) -> bool:
    return _GIT_SETTING.search(line) is not None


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
