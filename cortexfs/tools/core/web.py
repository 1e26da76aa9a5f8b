"""The tool web.fetch. It runs in the sandbox, so the network policy decides what it reaches."""

import io
import sys
from contextlib import suppress
from typing import Annotated

from cortexfs.abi.limits import MIB
from cortexfs.tools.core._documents import PDF_START, pdf_text
from cortexfs.tools.core._textfile import NAME_ENCODING, codec_name, format_of
from cortexfs.tools.function import Bounds, ToolError, tool

_MAX_BYTES = 8 * MIB
_PAGE_CHARACTERS = 15_000
_SECONDS = 120


def _download(url: str) -> tuple[bytes, str, str]:
    """Return the body, its media type and its declared encoding."""
    import httpx

    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_SECONDS) as response:
            body = bytearray()
            for piece in response.iter_bytes():
                body += piece
                if len(body) > _MAX_BYTES:
                    raise ToolError(
                        f"it is over {_MAX_BYTES // MIB} MiB; download it with a command"
                    )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ToolError(f"{url[:200]} could not be fetched: {error}") from None
    if response.is_error:
        raise ToolError(f"{response.url} answered {response.status_code} {response.reason_phrase}")
    return bytes(body), response.headers.get("content-type", ""), response.charset_encoding or ""


def _declared_encoding(body: bytes, kind: str, in_header: str) -> str:
    """Return the first known encoding that the header or the page itself declares, or ""."""
    from bs4.dammit import EncodingDetector

    in_page = None
    if "html" in kind or "xml" in kind:
        in_page = EncodingDetector.find_declared_encoding(body, is_html="html" in kind)
    for declared in (in_header, in_page):
        with suppress(ToolError):
            if declared:
                name = codec_name(declared)
                # On the web, these two names stand for their superset.
                return "cp1252" if name in ("ascii", "iso8859-1") else name
    return ""


def _as_markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for element in page(["script", "style", "svg", "img", "template"]):
        element.decompose()
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False)
    return str(converter.convert_soup(page)).strip()


@tool(
    name="web.fetch",
    readonly=True,
    parameters={
        "url": "An http or https URL.",
        "start": "The character to go on from.",
        "encoding": "Only for a page that declares none, or a wrong one.",
    },
)
def fetch(url: str, start: Annotated[int, Bounds(ge=0)] = 0, encoding: str = "") -> str:
    """Fetch a page or a PDF as text, from a host that the network policy allows."""
    body, kind, in_header = _download(url)
    note = ""
    if body.startswith(PDF_START):
        content = pdf_text(io.BytesIO(body), 1, sys.maxsize, _MAX_BYTES)
    else:
        text_format = format_of(body, encoding or _declared_encoding(body, kind, in_header))
        if text_format.is_binary and "html" not in kind:
            cause = f"it is binary ({kind}, {len(body)} bytes); download it with a command"
            raise ToolError(f"{cause}, or if it is text, {NAME_ENCODING}")
        content = text_format.read(body)
        if "html" in kind:
            content = _as_markdown(content)
        if not text_format.is_valid:
            note = f"\n[the page is not {text_format.encoding.upper()}; {NAME_ENCODING}]"
    end = start + _PAGE_CHARACTERS
    more = f"\n[{len(content)} characters in all; go on with start {end}]" if content[end:] else ""
    return content[start:end] + more + note or "(empty)"
