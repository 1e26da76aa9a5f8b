"""Turning a server's answer into a tool's result, with the server's keys removed.

If a key has 6 characters or more, it is replaced by `[key VARIABLE]` in all of the server's output.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from cortexfs.abi import frames
from cortexfs.abi.limits import MIB, RESULT_BYTES
from cortexfs.abi.messages import Image, image_type
from cortexfs.abi.secret_vocabulary import AUTHORIZATION_SCHEME, URL_PASSWORD
from cortexfs.tools.protocol import Result

# A provider refuses a larger or an unknown image, and with it every later request of the session.
_IMAGE_BYTES = 3.75 * MIB
_MAX_IMAGES = 8
# A shorter value is a setting, and would match ordinary text.
_MIN_KEY_LENGTH = 6
_CREDENTIALS = re.compile(rf"\b{AUTHORIZATION_SCHEME} +(\S*[^\s\"',}}])", re.IGNORECASE)


class Redactor:
    """Removes keys from what a server says, whether they are plain or quoted for JSON or a URL."""

    def __init__(self, keys: dict[str, str]) -> None:
        self._forms: list[tuple[str, str]] = []
        self.add(keys)

    def add(self, keys: dict[str, str]) -> None:
        forms = dict(self._forms) | {
            form: f"[key {name}]"
            for name, value in keys.items()
            for secret in (value, *re.findall(URL_PASSWORD, value), *_CREDENTIALS.findall(value))
            for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""), unquote(secret))
            if len(secret) >= _MIN_KEY_LENGTH
        }
        self._forms = sorted(forms.items(), key=lambda pair: -len(pair[0]))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            for form, mark in self._forms:
                value = value.replace(form, mark)
        elif isinstance(value, list):
            return [self(item) for item in value]
        elif isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        return value


def strings_in(value: Any) -> Iterator[str]:
    """Yield every leaf of a JSON value, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value, default=str)


def _binary(what: str, encoded: str, images: list[Image]) -> str:
    try:
        data = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return f"[{what}, left out: it is not base64]"
    if (kind := image_type(data)) and len(data) <= _IMAGE_BYTES and len(images) < _MAX_IMAGES:
        images.append(Image(kind, data))
        return f"[{kind}, {len(data)} bytes]"
    return f"[{what}, {len(data)} bytes, left out]"


def _text(block: dict[str, Any], images: list[Image]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[{uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri, "blob": blob}}:
            return _binary(uri, blob, images)
        case {"type": "resource_link", "uri": uri}:
            return f"[{block.get('name', 'a resource')}: {uri}]"
        case {"mimeType": kind, "data": data}:
            return _binary(kind, data, images)
    return f"[content of the type {block.get('type')}, left out]"


def _repeats(text: str, structured: Any) -> bool:
    """Whether the text only repeats the structured content, as it does for most servers."""
    with suppress(ValueError, RecursionError):
        if json.loads(text) == structured:
            return True
    # A lone value, or a list of them, that the server had to wrap in an object.
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return is_wrapped and bool(text) and "\n".join(strings_in(structured)) == text


def as_result(answer: dict[str, Any]) -> Result:
    images: list[Image] = []
    text = "\n".join(_text(block, images) for block in answer.get("content", ()))
    structured = answer.get("structuredContent")
    if structured is not None:
        written = frames.dumps(structured)
        # The filesystem server repeats its blocks there, an image's base64 with them.
        if not _repeats(text, structured) and answer.get("content") not in _values(structured):
            text = f"{text}\n{written}".lstrip("\n")
        if len(written) > RESULT_BYTES:
            structured = None
    return Result(text, "EIO" if answer.get("isError") else "", images, structured=structured)


def _values(structured: Any) -> list[Any]:
    return [item for item in structured.values() if item] if isinstance(structured, dict) else []
