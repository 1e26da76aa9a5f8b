"""How Aider starts in a sandbox."""

import json
from typing import Any

from cortexfs.agents.programs.program_launch import (
    BRIEF_FILE,
    WINDOW,
    FrontModel,
    Launch,
    LaunchContext,
)
from cortexfs.agents.programs.user_setup import UserSetup
from cortexfs.sandbox.spec import HOME
from cortexfs.sandbox.workspace.git_settings import GIT_FILES

_GIT_FILE = "/tmp/cortexfs/gitconfig"


def bring(setup: UserSetup) -> None:
    """Its one settings file is also where it keeps keys, so nothing comes along."""


def _described(model: FrontModel) -> dict[str, Any]:
    return {
        "litellm_provider": "openai",
        "mode": "chat",
        "max_input_tokens": model.window or WINDOW,
        "max_output_tokens": model.output_limit(),
        "supports_vision": model.takes_images,
    }


def launch(context: LaunchContext) -> Launch:
    """Aider has neither an MCP client nor hooks, so it gets only the brief."""
    kept = f"{HOME}/.aider{context.folders[0]}"
    result = Launch(context.arguments, files={f"{kept}/.keep": ""})
    # Its cache has a fixed place in the project, and is not for the user to review.
    result.files[f"{context.folders[0]}/.aider.tags.cache.v4/.gitignore"] = "*\n"
    # By default .git is read-only, and the user reviews the changes before any commit.
    off = ("check-update", "analytics", "show-release-notes", "show-model-warnings", "gitignore")
    result.flags = [f"--no-{name}" for name in (*off, "auto-commits", "dirty-commits")]
    result.flags += [f"--{name}-history-file={kept}/{name}.md" for name in ("chat", "input")]
    # Without an identity it would write one to .git/config. The user's own overrides this.
    identity = "[user]\nname = aider\nemail = aider@localhost\n"
    result.files[_GIT_FILE] = f"{identity}[include]\npath = {GIT_FILES}/config\n"
    result.variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "GIT_CONFIG_SYSTEM": _GIT_FILE}
    if context.brief:
        result.files[BRIEF_FILE] = context.brief
        result.flags.append(f"--read={BRIEF_FILE}")
    if front := context.front:
        model, small = f"openai/{front.model.name}", f"openai/{front.small_model.name}"
        # Without these facts, it would download a list of models.
        result.files[path := "/tmp/cortexfs/models.json"] = json.dumps(
            {small: _described(front.small_model), model: _described(front.model)}
        )
        result.flags += [
            f"--model={model}",
            f"--weak-model={small}",
            f"--model-metadata-file={path}",
        ]
        result.variables["OPENAI_API_BASE"] = f"{context.url}/v1"
    return result
