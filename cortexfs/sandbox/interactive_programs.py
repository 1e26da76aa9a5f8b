"""The variables that keep an editor, a pager or a password prompt from holding a call.

No editor, pager or password prompt holds a call. `$EDITOR` leaves its file as it is, so
`git rebase --continue` keeps the message, and `git commit` without `-m` stops at once. The password
prompts of git, ssh and pip fail. In the terminal the user can still start `vim` by name.

A program that reads a password from the terminal itself waits until the call's timeout.
"""

from cortexfs.sandbox.spec import File, SandboxSpec

_EDITOR, _ASKPASS = "/run/cortexfs/no-editor", "/run/cortexfs/no-askpass"
# The editor succeeds, so that `git rebase --continue` and `git merge` keep their prepared message.
_SCRIPTS = {
    _EDITOR: 'echo "[no editor runs in this sandbox, so $* is used as it is]" >&2',
    _ASKPASS: 'echo "[nobody can answer this prompt in the sandbox: $*]" >&2; exit 1',
}
_VARIABLES = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), _EDITOR),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS"), _ASKPASS),
    "SSH_ASKPASS_REQUIRE": "force",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
}


def add(spec: SandboxSpec) -> None:
    for target, script in _SCRIPTS.items():
        spec.steps.append(File(f"#!/bin/sh\n{script}\n", target, 0o755))
    spec.environment |= _VARIABLES
