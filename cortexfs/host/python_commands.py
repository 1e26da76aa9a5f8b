"""Commands that run one of our modules in a bare Python.

Such a Python reads no `site-packages` and no variables. A module is imported, and not named as a
script, so that its bytecode is cached.
"""

import os
import sys


def python_command(python: list[str], path: list[str], module: str) -> list[str]:
    """Return a command that runs `module.main()`, isolated from the agent's files and variables."""
    code = f"import sys; sys.path += [p for p in {path!a} if p not in sys.path]"
    return [*python, "-IS", "-c", f"{code}; from {module} import main; main()"]


def host_command(module: str) -> list[str]:
    """Return such a command for the host."""
    return python_command([sys.executable], [os.path.normpath(f"{__file__}/../../..")], module)
