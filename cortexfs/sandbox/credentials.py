"""Finding and removing the credentials in files that also hold settings which work needs."""

import re

_SECRET_NAME = (
    r"(?:(?:token|passw|secret|credential)[\w-]*|auth|authident|pass"
    r"|(?:api|access|private|account)[-_]?key)"
)
# A reference to a variable is no credential, and neither is a switch such as always-auth=true.
_SETTING = re.compile(
    rf"""(?:{_SECRET_NAME}|^key|:key|^BUNDLE_\w+__(?:COM|ORG|NET|IO|DEV))"""
    r"""["']?(?:\s*[=:>]\s*|\s+(?="))["']?(?!\$\{|true\b|false\b)[^\s"']""",
    re.IGNORECASE,
)
_GIT_SETTING = re.compile(
    rf"(?:^|\])[\s#;]*(?:extraheader|[\w-]*{_SECRET_NAME})\s*=|password=|authorization:",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"""(?<=://)[^\s/"':]*:[^\s/"']*@|(?<=[?&])\w*token=[^\s&"']+""")
_URL_USER = re.compile(r"""(?:(?<=http://)|(?<=https://))[^\s/"':]+@""")
_URL_TOKEN = re.compile(r"""https?://(?:gh[a-z]_|github_pat_|glpat-|[^\s/"':]{20})[^\s/"':]*@""")

# In these, each setting is one line, so the other lines can be shown.
_LINE_FILES = re.compile(
    r"(?:.*/)?(?:\.npmrc|\.yarnrc(?:\.yml)?|\.?bunfig\.toml|pip\.conf|gradle\.properties"
    r"|\.bundle/config)"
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
    return bool(_LINE_FILES.fullmatch(path) or _OTHER_FILES.fullmatch(path))


def is_git_credential(line: str) -> bool:
    return _GIT_SETTING.search(line) is not None


def settings_to_show(path: str, text: str) -> str:
    """Return what may be shown of a settings file: `text` itself if it holds no credential."""
    lines = text.splitlines(keepends=True)
    kept = without_login("".join(line for line in lines if not _SETTING.search(line)))
    return kept if kept == text or _LINE_FILES.fullmatch(path) else ""


def git_file_to_show(path: str, text: str) -> str:
    """Return a git config, reflog or FETCH_HEAD without its credentials."""
    if path.endswith(("/config", "/config.worktree")):
        lines = text.splitlines(keepends=True)
        text = "".join(line for line in lines if not is_git_credential(line))
    return without_login(text) if "://" in text else text
