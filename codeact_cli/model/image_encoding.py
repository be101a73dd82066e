"""Images as providers take them: scaled to fit, and in base64."""

import base64
import io
import warnings
from pathlib import Path
from typing import NamedTuple

# Claude's limit once a request has over twenty images. Scaling to it from the first image on
# keeps earlier messages the same, and so keeps the cache.
_LONGEST_SIDE = 2000
_MOST_BYTES = 3_750_000  # 5 MB once encoded


class EncodedImage(NamedTuple):
    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def encode_image(path: str) -> EncodedImage | None:
    """None if the file is gone, or is too large and cannot be read."""
    try:
        data, kind = Path(path).read_bytes(), Path(path).suffix[1:]
    except OSError:
        return None
    data, kind = _scaled(data) or (data, kind)
    if len(data) > _MOST_BYTES:
        return None
    return EncodedImage(f"image/{kind}", base64.b64encode(data).decode())


def _scaled(data: bytes) -> tuple[bytes, str] | None:
    """None if it fits as it is, or cannot be read; of that the provider is the judge."""
    from PIL import Image, ImageOps

    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # larger ones still raise
    try:
        original = Image.open(io.BytesIO(data))
        if max(original.size) <= _LONGEST_SIDE and len(data) <= _MOST_BYTES:
            return None
        image = ImageOps.exif_transpose(original).convert("RGBA")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    if original.format != "JPEG":  # text in a screenshot stays sharp
        image.save(lossless := io.BytesIO(), "png")
        if lossless.tell() <= _MOST_BYTES:
            return lossless.getvalue(), "png"
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    opaque.save(lossy := io.BytesIO(), "jpeg", quality=85)
    return lossy.getvalue(), "jpeg"
