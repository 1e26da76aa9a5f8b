"""Review and trust a project's file, and write a first one."""

import json
import os
import re
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.project_file import PROJECT_FILE
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import project_settings
from cortexfs.client.object_folders import names_in
from cortexfs.client.project_settings import ProjectVersions
from cortexfs.host import files
from cortexfs.sandbox.workspace_paths import check_workspace, workspace_for
from cortexfs.service.instance import Instance, require

# The first row whose file exists, and has a match, gives the command.
_TEST_COMMANDS = (
    ("Makefile", r"(?m)^test\s*:(?!=)", "make test"),
    ("justfile", r"(?m)^test\s*:(?!=)", "just test"),
    ("Cargo.toml", "", "cargo test"),
    ("go.mod", "", "go test ./..."),
    ("gradlew", "", "./gradlew test"),
    ("mvnw", "", "./mvnw test"),
    ("pom.xml", "", "mvn test"),
    ("pytest.ini", "", "pytest"),
    ("conftest.py", "", "pytest"),
    ("tests/conftest.py", "", "pytest"),
    ("pyproject.toml", "pytest", "pytest"),
    ("setup.cfg", "pytest", "pytest"),
    ("tox.ini", "", "tox"),
    ("noxfile.py", "", "nox"),
    ("deno.json", "", "deno test"),
)
_PACKAGE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run"}
_PYTHON_RUNNERS = {"uv.lock": "uv run ", "poetry.lock": "poetry run "}
_TEMPLATE = """\
# Settings for the agents that work in this project. After an edit: ctx project trust

# The command that must pass before a task counts as done.
{check}

# setup = "make deps"                     # runs when a session begins
# allow = ["network:example.org connect"]
# hide = ["customers/"]
# approval = ["git push"]
# mount = ["../library", "~/data:ro"]
# env = {{ CI = "1" }}
"""


def _by_lock_file(workspace: str, choices: dict[str, str], default: str) -> str:
    found = (word for name, word in choices.items() if os.path.exists(f"{workspace}/{name}"))
    return next(found, default)


def find_test_command(workspace: str) -> str:
    """Return the command that seems to run the project's tests, or ""."""
    for name, pattern, command in _TEST_COMMANDS:
        path = f"{workspace}/{name}"
        if os.path.isfile(path) and re.search(pattern, files.read_text(path)):
            runner = _by_lock_file(workspace, _PYTHON_RUNNERS, "") if command == "pytest" else ""
            return runner + command
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        script = json.loads(files.read_text(f"{workspace}/package.json"))["scripts"]["test"]
        if "no test specified" not in script:
            return f"{_by_lock_file(workspace, _PACKAGE_MANAGERS, 'npm')} test"
    names = files.visible_names(workspace) + files.visible_names(f"{workspace}/tests")
    has_python_tests = any(re.fullmatch(r"test_.*\.py", name) for name in names)
    return _by_lock_file(workspace, _PYTHON_RUNNERS, "") + "pytest" if has_python_tests else ""


def write_first_file(instance: Instance, workspace: str, check: str) -> str:
    """Write the file of a project that has none, and return its path. The user has seen `check`."""
    before = project_settings.versions(instance, workspace)
    if before.present:
        raise CtxError("EEXIST", f"there already is a {before.path}", "edit it")
    line = f"check = {json.dumps(check)}" if check else '# check = "make test"'
    project_settings.write(instance, before, _TEMPLATE.format(check=line).encode())
    return before.path


def _workspace(instance: Instance, folder: str) -> str:
    """A folder that has the file is a project, as `--workspace` can make it one."""
    folder = check_workspace(instance, os.path.abspath(folder))
    found = project_settings.versions(instance, folder)
    if found.present or found.trusted:
        return folder
    return workspace_for(instance, folder, os.environ.get("HOME", ""))


def review(folder: str) -> ProjectVersions:
    """Return what the user must see before `trust`. Raises if there is nothing valid to trust."""
    instance = require()
    found = project_settings.versions(instance, _workspace(instance, folder))
    if not (found.present or found.trusted):
        raise CtxError("ENOENT", f"{found.workspace} has no {PROJECT_FILE}", "write one: ctx init")
    found.parse()
    agents = (AgentDefinition.named(instance, name) for name in names_in(f"{instance.root}/agent"))
    if not (editable := [agent for agent in agents if os.access(agent.folder, os.W_OK)]):
        cause = "a project's file adds only to agents that you may edit, and there is none"
        raise CtxError("EACCES", cause, "make your own: ctx agent new NAME --from coder")
    editable[0].in_project(found.workspace).check_project_approval()
    return found


def trust(shown: ProjectVersions) -> None:
    project_settings.trust(require(), shown)


def notice_for(agent: str, directory: str = "", workspace: str = "") -> str:
    """Return what a run in that place will say about the project's file, or ""."""
    instance = require()
    with suppress(CtxError):  # The run reports what is wrong with the place.
        top = os.path.realpath(os.path.join(directory, workspace))
        top = top if workspace else workspace_for(instance, top, os.environ.get("HOME", ""))
        return AgentDefinition.named(instance, agent).in_project(top).project().notice
    return ""
