"""One private copy of one project, with a shell for its agent and a shell for the user."""

import re

from harness.copies import STATE, project_in
from harness.instance import unique


class Copy:
    """`before` is a script of the user's that runs before the copy is made."""

    def __init__(self, ctx, agent, before="", project=None):
        self.ctx, self.name, self.session = ctx, agent, unique("s")
        self.project = project or project_in(ctx)
        if before:
            self.user(before)

    def agent(self, script, flags=""):
        """Have the agent run a script that must succeed, and return its output."""
        given, flags = {"cmd": f"set -e\n{script}\necho OK"}, f"-s {self.session} {flags}"
        output = self.ctx.call(self.name, "shell.exec", given, flags, cwd=self.project)["content"]
        output = re.sub(r"(?m)^\[(/.* is hidden .*|this call met .*)\]\n?", "", output)
        assert output.rstrip().endswith("OK"), output
        return output.rstrip().removesuffix("OK")

    def _with_verbs(self, script):
        ours = f'ctx agent "$1" {self.name} -s {self.session} "${{@:2}}"'
        return f"copy() {{ {ours}; }}\n{script}"

    def user(self, script):
        """Run a script in the real tree. In it, `copy VERB …` is `ctx agent VERB` on this copy."""
        return self.ctx.ok(self._with_verbs(script), cwd=self.project)

    def refused(self, script, status=1):
        """Run a script that must fail and change no real file, and return its standard error."""
        before = self.user(STATE)
        told = self.ctx.fails(status, self._with_verbs(script), cwd=self.project)
        assert self.user(STATE) == before
        return told

    def changed(self):
        """Return the paths in the copy's diff."""
        return self.user("copy diff --stat").split()[1::2]

    def waits(self):
        listed = self.user(f"ctx agent sessions {self.name} | grep -w {self.session}")
        return "waiting" in listed
