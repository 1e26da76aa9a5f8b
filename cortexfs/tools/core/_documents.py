"""Reading the files that are not text and that a model can still use: images and PDFs.

An image is scaled to at most 2,000 pixels a side. If a provider refuses a session's images, they
are left out with a warning.
"""

from typing import BinaryIO

from cortexfs.abi.limits import MIB
from cortexfs.abi.messages import Image, image_type
from cortexfs.host import images
from cortexfs.tools.function import ToolError
from cortexfs.tools.protocol import Result

_MAX_IMAGE_BYTES = 64 * MIB
PDF_START = b"%PDF-"


def image_result(file: BinaryIO, name: str) -> Result:
    if len(data := file.read(_MAX_IMAGE_BYTES + 1)) > _MAX_IMAGE_BYTES:
        raise ToolError(f"{name} is over {_MAX_IMAGE_BYTES // MIB} MiB; scale it with a program")
    image = images.fit(Image(image_type(data), data))
    return Result(
        f"[the image {name}{'' if image.data is data else ', scaled down'}]", images=[image]
    )


def pdf_text(file: BinaryIO, first: int, last: int, max_bytes: int) -> str:
    """Return the text of a range of pages, as far as it fits."""
    import logging

    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages, text = pypdf.PdfReader(file).pages, ""
        if first > len(pages):
            raise ToolError(f"the PDF has only {len(pages)} pages")
        for number in range(first, min(last, len(pages)) + 1):
            page = pages[number - 1].extract_text().strip() or "(no text; it may be a scan)"
            page = f"[page {number} of {len(pages)}]\n{page}\n"
            if text and len((text + page).encode(errors="replace")) > max_bytes:
                return f'{text}[cut after page {number - 1}; go on with lines "{number}-"]'
            text += page
    except pypdf.errors.PyPdfError as error:
        raise ToolError(f"the PDF cannot be read: {error}") from None
    return text
