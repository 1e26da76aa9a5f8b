"""Validate and render `prompt.template.md`, which is Markdown with {{placeholders}}."""

from cortexfs.abi.errors import invalid
from cortexfs.abi.patterns import lazy_pattern

PLACEHOLDERS = ("system", "agent", "workspace", "cwd", "date", "tools")
DEFAULT = "{{system}}\n\n{{workspace}}\n{{tools}}\n"

_PLACEHOLDER = lazy_pattern(r"\{\{\s*([A-Za-z_]+)\s*\}\}")


def parse_template(text: str) -> str:
    for name in _PLACEHOLDER.findall(text):
        if name not in PLACEHOLDERS:
            raise invalid(f"unknown placeholder {name!r}", f"there are: {', '.join(PLACEHOLDERS)}")
    return text if text.strip() else DEFAULT


def render(template: str, values: dict[str, str]) -> str:
    """Fill in the placeholders in one pass, so that braces inside a value are left alone."""
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template).strip()
