"""A user who gives tasks to an agent in a small git project."""

import json
import shlex

from harness.copies import project_in
from harness.instance import calls, unique, wait_for


def shell(*commands):
    """Return the task that makes debug/tool run these commands."""
    return calls(*(("shell.exec", {"cmd": command}) for command in commands))


class Desk:
    """One project, and one agent whose model does what its task says."""

    def __init__(self, ctx, *rights, model="debug/tool"):
        self.ctx, self.project = ctx, project_in(ctx)
        self.agent = ctx.agent(*rights, model=model)

    def ok(self, script, **options):
        return self.ctx.ok(script, cwd=self.project, **options)

    def fails(self, status, script, **options):
        return self.ctx.fails(status, script, cwd=self.project, **options)

    def new(self, text, flags="", attempts=1):
        """Start a task, and return its name, or that of its group."""
        name = unique("task")
        self.ok(f"ctx task new {name}{f' --with {self.agent}' * attempts} {flags} -", input=text)
        return name

    def rows(self, words=""):
        return [json.loads(line) for line in self.ok(f"ctx task ls --json {words}").splitlines()]

    def row(self, name):
        (row,) = self.rows(name)
        return row

    def wait(self, name):
        """Wait until the task ends or asks, and return its row."""
        self.ok(f"ctx task wait {name} --timeout 90 || [ $? = 1 ]")
        return self.rows(name)[0]

    def until(self, name, **fields):
        """Wait until the task's row has these values, and return it."""

        def matching():
            row = self.row(name)
            return row.items() >= fields.items() and row

        return wait_for(matching, 90)

    def reply(self, name, text):
        self.ok(f"ctx task reply {name} {shlex.quote(text)}")
        return self.wait(name)

    def messages(self, name):
        journal = self.ctx.session(self.agent, name) / "messages.jsonl"
        return [json.loads(line) for line in self.ok(f"cat {journal}").splitlines()]
