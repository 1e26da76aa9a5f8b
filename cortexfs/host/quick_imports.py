"""Spare our processes an import that msgspec makes only for the sake of Python 3.10."""

import sys


class WithoutTypingExtensions:
    """A finder that refuses `typing_extensions` to msgspec, which then uses `typing`.

    That module loads `inspect`, and together they take half of msgspec's time to load. Whoever
    else imports it still gets it.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        is_loading_msgspec = "msgspec._utils" in sys.modules and "msgspec.json" not in sys.modules
        if name == "typing_extensions" and is_loading_msgspec:
            raise ModuleNotFoundError(name)
