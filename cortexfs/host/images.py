"""Scaling an image down to what every provider accepts."""

import io

from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.messages import Image

# Providers refuse more than this in a request with many images, and scale larger ones anyway.
_MAX_SIDE = 2000
_MAX_BYTES = 3 * MIB
_MAX_PIXELS = 80_000_000


def fit(image: Image) -> Image:
    """Return the image itself if it is small enough. Raises if it is damaged, or absurdly large."""
    from PIL import Image as Pillow  # It is slow to import.
    from PIL import ImageOps

    try:
        with Pillow.open(io.BytesIO(image.data), formats=("PNG", "JPEG", "GIF", "WEBP")) as opened:
            if max(opened.size) <= _MAX_SIDE and len(image.data) <= _MAX_BYTES:
                return image
            if opened.width * opened.height > _MAX_PIXELS:
                raise invalid(f"the image has over {_MAX_PIXELS:,} pixels", "crop or scale it")
            opened.thumbnail((_MAX_SIDE, _MAX_SIDE))
            upright = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise invalid(f"the image cannot be read: {error}") from None
    if image.media_type != "image/jpeg":
        upright.save(lossless := io.BytesIO(), "PNG")
        if lossless.tell() <= _MAX_BYTES:
            return Image("image/png", lossless.getvalue())
    upright.convert("RGB").save(lossy := io.BytesIO(), "JPEG", quality=80)
    return Image("image/jpeg", lossy.getvalue())
