"""Read an API key from the user."""

import getpass
import os
import sys
from contextlib import suppress

from cortexfs.abi.text import decode
from cortexfs.host.console import say
from cortexfs.models import secrets
from cortexfs.models.presets import Preset


def at_terminal() -> bool:
    return sys.stdin.isatty()


def read(prompt: str) -> str:
    """Prompt for a key on a terminal, or else read it from standard input."""
    with suppress(EOFError):
        if at_terminal():
            return getpass.getpass(prompt).strip()
        return decode(sys.stdin.buffer.read(1 << 16)).strip() if sys.stdin else ""
    return ""


def offer_to_store(name: str, preset: Preset, url: str) -> str:
    """Return the key that the user agrees to store, or "". A key is never taken without asking."""
    variable = next((var for var in preset.key_variables if os.environ.get(var, "").strip()), "")
    if not at_terminal():
        if variable:
            say(f"{variable} is not taken; to store it: ctx provider secret set {name} --from-env")
        return ""
    if variable:
        question = f"Store the key in {variable}, to be sent to {secrets.origin_of(url)}? [y/N] "
        say(question, end="", file=sys.stderr)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return secrets.key_from_environment((variable,))
    key = read(f"key for {name} (Enter to store it later): ") if preset.needs_key else ""
    return key and secrets.check_key(key)
