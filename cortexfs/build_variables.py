"""Which of a caller's environment variables a service is told: what builds need, and no secret.

They are stored with sessions and jobs. A variable passes only if its name or value is of a kind
that builds use, and nothing about it suggests a credential.
"""

import os

from cortexfs.abi import secret_vocabulary
from cortexfs.abi.secret_vocabulary import (
    holds_token,
    looks_random,
    public_url,
    split_at_punctuation,
)

# A variable that is dropped costs little, so a word counts anywhere in a name, whatever the value.
_SECRET_PARTS = tuple(word.upper() for word in (*secret_vocabulary.LONG_WORDS, "passw", "username"))
_SECRET_WORDS = {word.upper() for word in secret_vocabulary.SHORT_WORDS}
_SECRET_ENDS = tuple(word.upper() for word in secret_vocabulary.CERTAIN_SHORT_WORDS)
_NAMES = {"LANG", "LANGUAGE", "TZ", "CC", "CXX", "FC", "AR", "LD", "CI", "CPP"}
_STARTS = (
    *("LC_", "PIP_", "UV_", "NPM_CONFIG_", "CARGO_", "RUST", "CGO_", "CMAKE_", "GIT_CONFIG_GLOBAL"),
    *("GOOS", "GOARCH", "GOPRIVATE", "GONOSUMDB", "GOSUMDB", "GOINSECURE", "GOEXPERIMENT"),
)
_ENDS = (
    *("HOME", "ROOT", "PATH", "DIR", "PREFIX", "CACHE", "ENV", "LIB", "LIBS"),
    *("FLAGS", "OPTS", "OPTIONS", "ARGS", "JOBS", "THREADS", "TARGET", "SETTINGS_MODULE"),
    *("VERSION", "TOOLCHAIN", "PROXY", "INDEX", "INDEX_URL", "REGISTRY", "MIRROR"),
    *("CERT", "CERTS", "CERT_FILE", "CERTS_FILE", "CA_BUNDLE", "CAINFO"),
)
_SWITCHES = ("0", "1", "true", "false", "yes", "no", "y", "n", "on", "off", "enabled", "disabled")
# These describe the caller's terminal or login. They differ between two shells of one user.
_SESSION_STARTS = (
    *("CTX_", "SHLVL", "TERM", "TMP", "TMUX", "SSH_", "BASH_", "VSCODE_", "DIRENV_"),
    *("XDG_RUNTIME", "XDG_SESSION", "XDG_VT", "CDPATH", "WINDOW"),
)
_SESSION_ENDS = ("_ID", "_PANE", "SHLVL")
# What the relay tells an agent that runs as another user, who is not trusted to filter.
_HARMLESS = (
    *("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOROOT", "GOPATH", "HOME", "LANG", "TZ"),
)
_MAX_VALUE = 16384


def _suggests_secret(name: str) -> bool:
    """Whether the name of a variable, option or setting suggests that it holds a credential."""
    name = name.upper()
    if any(part in name for part in _SECRET_PARTS):
        return True
    words = split_at_punctuation(name)
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDS) for word in words)


def _public_urls(value: str, separators: str = " ,|") -> str:
    if not separators:
        return public_url(value) if "://" in value else value
    parts = value.split(separators[0])
    if any("://" not in part and "@" in part for part in parts[1:]):
        return ""  # The separator was part of a password.
    return separators[0].join(filter(None, (_public_urls(p, separators[1:]) for p in parts)))


def _public_value(name: str, value: str) -> str:
    if "://" in value:
        value = _public_urls(value)
    elif name.endswith("PROXY"):
        return value.rpartition("@")[2]
    if value.lower() in _SWITCHES or (value.startswith("/") and "=" not in value):
        return value
    if holds_token(value):
        return ""
    for word in value.split():
        is_option = word.startswith("-") or "=" in word
        if is_option and any(map(_suggests_secret, word.split("=")[:-1] or [word])):
            return ""
        runs = split_at_punctuation(word)
        if "/" not in word and any(len(run) >= 20 and looks_random(run) for run in runs):
            return ""
    if "=" in value:  # This also finds a word inside a name in camel case, such as `githubPat`.
        pairs = (word.rpartition("=") for word in value.split() if "=" in word)
        if any(secret_vocabulary.is_secret_setting(key, given) for key, _, given in pairs):
            return ""
    return value


def for_builds(environment: dict[str, str]) -> dict[str, str]:
    """Return the variables that builds need, with users and passwords removed from their URLs."""
    chosen = {}
    for name, value in environment.items():
        upper = name.upper()
        wanted = upper.endswith(_ENDS) or upper.startswith(_STARTS) or upper in _NAMES
        if (
            (wanted or value.lower() in _SWITCHES)
            and not (upper.startswith(_SESSION_STARTS) or upper.endswith(_SESSION_ENDS))
            and (name + value).isprintable()
            and "=" not in name
            and name
            and len(value) <= _MAX_VALUE
            and not _suggests_secret(name)
            and (value := value if name == "PATH" else _public_value(upper, value))
        ):
            chosen[name] = value
    return chosen


def own_variables() -> dict[str, str]:
    """Return those of this process's variables that a service may be told."""
    return for_builds(dict(os.environ))


def relay_patterns(*, is_own_service: bool) -> list[str]:
    """Return the names that the relay sends, as patterns. The first match decides; `!` means no.

    The service applies `for_builds` to what arrives, so these only keep keys from reaching it.
    """
    if not is_own_service:
        return list(_HARMLESS)
    endings = (*_SECRET_ENDS, *(f"_{word}" for word in sorted(_SECRET_WORDS)))
    return [*(f"!*{part}*" for part in _SECRET_PARTS), *(f"!*{end}" for end in endings), "*"]
