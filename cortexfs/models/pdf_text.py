"""Replace a request's PDFs by their text, for a model that takes none.

A child process reads each one, since a hostile PDF can take any amount of time and memory.
"""

import hashlib
import io
import subprocess
import sys
from collections.abc import Awaitable, Callable

import trio
from cachetools import LRUCache
from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import FRAME_BYTES, MIB
from cortexfs.abi.messages import PDF, Message, Request
from cortexfs.abi.text import one_line

_SECONDS = 120
_MEMORY_BYTES = 1024 * MIB
# A conversation sends its PDFs again with every message.
_texts: LRUCache[bytes, str] = LRUCache(2 * FRAME_BYTES, len)
_notes: LRUCache[bytes, str] = LRUCache(256)
_readers = trio.CapacityLimiter(2)


async def _text_of(data: bytes) -> str:
    if (text := _texts.get(digest := hashlib.sha256(data).digest())) is not None:
        return text
    command, remedy = (
        [sys.executable, "-I", "-m", __name__],
        "attach its text, or its pages as images",
    )
    async with _readers:
        with trio.move_on_after(_SECONDS) as scope:
            done = await trio.run_process(
                command, stdin=data, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
            )
    if scope.cancelled_caught:
        raise CtxError("ETIMEDOUT", f"the PDF's text was not read in {_SECONDS} seconds", remedy)
    text = done.stdout.decode(errors="replace")
    if done.returncode:
        raise invalid(
            f"this model takes only a PDF's text, and {one_line(text) or 'that failed'}", remedy
        )
    _texts[digest] = text
    return text


async def _text_or_note(data: bytes) -> str:
    """A client of the HTTP front cannot take a PDF out of its history, so this must not fail."""
    if (digest := hashlib.sha256(data).digest()) not in _notes:
        try:
            return await _text_of(data)
        except CtxError as error:
            _notes[digest] = f"[This PDF is left out: {error.cause}.]"
    return _notes[digest]


async def _converted(message: Message, read: Callable[[bytes], Awaitable[str]]) -> Message:
    texts = [await read(file.data) for file in message.images if file.media_type == PDF]
    content = message.content + "".join(f'\n\n<file type="pdf">\n{t}\n</file>' for t in texts)
    images = [file for file in message.images if file.media_type != PDF]
    return replace(message, content=content, images=images)


async def with_text(request: Request) -> Request:
    read = _text_or_note if request.native else _text_of
    messages = [await _converted(m, read) if m.images else m for m in request.messages]
    return replace(request, messages=messages)


def _extract(data: bytes) -> str:
    import pypdf

    pages = [page.extract_text().strip() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    if not any(pages):
        raise ValueError("it has none, and may be a scan")
    if sum(map(len, pages)) > FRAME_BYTES:
        raise ValueError(f"it is over {FRAME_BYTES // MIB} MiB")
    return "\n".join(f"[page {number}]\n{page}" for number, page in enumerate(pages, 1))


def _main() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        text, status = _extract(sys.stdin.buffer.read()), 0
    except Exception as error:
        text, status = f"that cannot be read: {error or type(error).__name__}", 1
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.exit(status)


if __name__ == "__main__":
    _main()
