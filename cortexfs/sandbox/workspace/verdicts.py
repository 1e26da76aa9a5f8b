"""Deciding how much to show of a file that a search has found.

A line that the user wrote hides a file whole. The default lines and the search by content only
guess, so what they find is read, and is shown as far as it is harmless.

What the agent sees of each kind of file:

- `.env`, `.env.*`, `*.env`, `.dev.vars`, and their backups: The file itself, or, if a value may be
  secret, a read-only copy in which that value reads `hidden`.
- Private keys, `secrets.yaml`, `credentials.json`, `*.tfstate`, or any other match: A read-only
  placeholder.
- A file of any name that holds a private key, a token of a well-known shape or a stored login: A
  read-only copy without the token, or a placeholder.
- A `.pem` or `.key` with only certificates and public keys; an empty file: The file itself.
- A committed, unchanged file below a folder such as `tests`, `fixtures` or `examples`: The file
  itself.
- A committed, unchanged `.envrc`, `secrets.yaml` or the like in which no credential is recognized:
  The file itself.
- The target of a hidden link: What it would see under the link's name, also after the link is
  removed.
- A folder, such as `.ssh/`: An empty folder, but for a placeholder for each tracked file.
- `.npmrc`, `.yarnrc`, `.yarnrc.yml`, `bunfig.toml`, `pip.conf`, `gradle.properties`: The file
  itself, or, if it holds a credential, a read-only copy without it.
- `.pypirc`, `*.tfvars`, `.docker/config.json`, `.m2/settings.xml`: The file itself, or, if it holds
  a credential, a placeholder.
- git's `config`, `FETCH_HEAD` and reflogs, also of submodules: The file itself, or, if it holds a
  credential, a copy without it. These need no line; `!.git/config` shows them all.
"""

import os
import re

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.limits import MIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import holds_key
from cortexfs.host.files import read_head
from cortexfs.sandbox import redaction
from cortexfs.sandbox.spec import HideLists
from cortexfs.sandbox.workspace import credentials, dotenv, secret_content
from cortexfs.sandbox.workspace.committed_files import CommittedFiles
from cortexfs.sandbox.workspace.search import Match, hiding_line

_DEFAULT_LINES = frozenset(AgentFile.hide.parse(AgentFile.hide.default))
_MAX_BYTES = MIB
_FIXTURE = lazy_pattern(
    r"(?:^|/)[._]*(?:\w+[-_])?(?:tests?|testing|test[-_]?data|specs?|fixtures?|mocks?|e2e|examples?"
    r"|samples?|demos?)_*/",
    re.IGNORECASE,
)
# Projects also commit harmless files of these names, such as a chart's template or a translation.
_OFTEN_HARMLESS = lazy_pattern(r"(?:.*/)?(?:\.envrc|[^/]*\.(?:json|ya?ml|toml))")
_TEMPLATE = lazy_pattern(r"""["']?(?:\{\{|<%).*""")


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text))


def _is_guess(hide: HideLists, match: Match) -> bool:
    lines = {hiding_line((lines,), match.relative) for lines in hide}
    return lines - {""} <= _DEFAULT_LINES


def _found_by_content(match: Match, text: str, committed: CommittedFiles) -> str | None:
    shown = secret_content.without_secrets(text)
    is_key = holds_key(text)
    if is_key and not _FIXTURE.search(match.relative):
        return shown
    # A committed token is an example or is public, and the project's build may need its file.
    is_committed = words(text) - words(shown) <= words(committed.text(match.path))
    return None if is_committed else shown


def _found_by_name(match: Match, text: str, committed: CommittedFiles) -> str | None:
    is_dotenv = dotenv.is_dotenv(match.relative) and len(text) <= secret_content.MAX_BYTES
    if not text.strip() or (is_dotenv and dotenv.to_show(text) == text):
        return None
    if match.relative.endswith((".pem", ".key")) and secret_content.is_public_pem(text):
        return None
    is_committed = committed.text(match.path).splitlines() == text.splitlines()
    is_in_fixtures = _FIXTURE.search(os.path.dirname(match.relative) + "/")
    if is_committed and is_in_fixtures:
        return None
    if is_dotenv:
        return dotenv.to_show(text, is_committed=is_committed)
    if is_committed and _OFTEN_HARMLESS.fullmatch(match.relative):
        is_short = len(text) <= secret_content.MAX_BYTES
        if is_short and not redaction.holds_credential(_TEMPLATE.sub("", text)):
            return None
    return ""


def shown_text(
    match: Match, hide: HideLists, committed: CommittedFiles, is_masked: bool
) -> str | None:
    """Return the harmless part of a file, which may be "", or None if it needs no mask.

    A file that is masked already keeps its mask, which may then show all of it.
    """
    is_settings = credentials.is_settings_file(match.relative) and not match.by_content
    if not is_settings and not _is_guess(hide, match):
        return ""
    source = match.stored_at or match.path
    if not (os.path.isfile(source) and os.access(source, os.R_OK)):
        return ""
    try:
        if os.path.getsize(source) > _MAX_BYTES:
            return ""
    except OSError:
        return ""
    text = read_head(source, _MAX_BYTES)
    shown: str | None
    if is_settings:
        shown = credentials.settings_to_show(match.relative, text)
    elif match.by_content:
        shown = _found_by_content(match, text, committed)
    else:
        shown = _found_by_name(match, text, committed)
    if shown is None or shown == text:
        return text if is_masked else None
    return shown
