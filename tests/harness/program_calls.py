"""What tests tell the real coding agents, and what their scripted models say."""

import json

from harness.provider import Say

START = {"claude": "-p", "codex": "exec", "opencode": "run"}
CONTINUE = {"claude": "-p --continue", "codex": "exec resume --last", "opencode": "run -c"}


def shell_call(name, command):
    calls = {
        "claude": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command}),
        "opencode": ("bash", {"command": command, "description": "Look."}),
    }
    return Say(calls=[calls[name]])


def last_sent(vendor):
    return json.dumps([body for body in vendor.requests if body.get("tools")][-1])
