"""Images in the forms that every engine reads: PNG or JPEG, the right way up."""

from __future__ import annotations

import io
import math
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lmstudio_ops._inputs.files import MIB, import_for
from lmstudio_ops._values.errors import InvalidInputError, OpsError, UnsupportedError
from lmstudio_ops._values.requests import Converted, Picture

MAX_TIFF_PAGES = 200
_LONGEST_SIDE = 4096  # of an image that is converted, which is more than any model takes
_LARGEST_PNG_BYTES = 4 * MIB
_SENT_AS_THEY_ARE = ("image/png", "image/jpeg")
_READ_BY_MOST_ENGINES = ("image/webp", "image/gif")
_PHOTOS = ("image/jpeg", "image/heic", "image/avif")
# EXIF's orientation, in either byte order. It is looked for here, so that others need no extra.
_ORIENTATION = re.compile(
    rb"\x01\x12\0\x03\0\0\0\x01\0(.)|\x12\x01\x03\0\x01\0\0\0(.)\0", re.DOTALL
)
_EXIF_BYTES = 256 * 1024


def needs_converting(data: bytes, media_type: str) -> bool:
    if media_type in _SENT_AS_THEY_ARE:
        found = _ORIENTATION.search(data, 0, _EXIF_BYTES)
        return found is not None and 1 < ord(found[1] or found[2]) <= 8
    return media_type not in _READ_BY_MOST_ENGINES or find_spec("PIL") is not None


def convert_image(data: bytes, media_type: str, source: Path | str) -> Converted:
    """The image, or each page of a TIFF. Of an animation it is the first frame."""
    pillow = import_for(source, "PIL.Image")
    if media_type == "image/heic":
        _heif(source).register_heif_opener()
    try:
        with pillow.open(io.BytesIO(data)) as image:
            pages = getattr(image, "n_frames", 1) if media_type == "image/tiff" else 1
            if pages > MAX_TIFF_PAGES:
                cause = f"{source} has {pages:,} pages, and the limit is {MAX_TIFF_PAGES}."
                raise InvalidInputError(cause, "Save a part of it as a file of its own.")
            if pages == 1:
                return Converted(None, (_picture(image, media_type, source, 0),))
            pictures = []
            for place in range(pages):
                image.seek(place)
                pictures.append(_picture(image, media_type, source, place + 1))
            return Converted(None, tuple(pictures))
    except OpsError:
        raise
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        cause = f"{source} has too many pixels to decode."
        raise InvalidInputError(cause, "Scale the image down.") from None
    except Exception:  # each decoder has errors of its own
        raise InvalidInputError(f"{source} is a damaged image.", "Save it again.") from None


def as_jpeg(image: Any) -> bytes:
    return _encoded(image, "JPEG", quality=90)


def _heif(source: Path | str) -> Any:
    """pi-heif only decodes. pillow-heif, which serves too, comes with an encoder under the GPL."""
    if find_spec("pillow_heif"):
        return import_for(source, "pillow_heif")
    if find_spec("pi_heif"):
        return import_for(source, "pi_heif")
    raise UnsupportedError(
        f"{source} needs a HEIC decoder, which the extra [files] has up to Python 3.14.",
        'Run: pip install "lmstudio-ops[files]" pillow-heif',
    )


def _picture(image: Any, media_type: str, source: Path | str, page: int) -> Picture:
    image.draft(None, (_LONGEST_SIDE // 2, _LONGEST_SIDE // 2))
    across, down = map(float, image.info.get("dpi") or (1, 1))
    if down and 1.5 < across / down < 4:  # a fax, whose pixels are tall
        image = image.resize((image.width, round(image.height * across / down)))
    image = _in_rgb(import_for(source, "PIL.ImageOps").exif_transpose(image), source)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if media_type not in _PHOTOS:
        lossless = _encoded(image, "PNG", compress_level=1)
        if len(lossless) <= _LARGEST_PNG_BYTES:
            return Picture("", "image/png", lossless, page=page)
    return Picture("", "image/jpeg", as_jpeg(image), page=page)


def _in_rgb(image: Any, source: Path | str) -> Any:
    """With 8 bits for each colour, and on white where it is transparent."""
    if image.mode.startswith(("I", "F")):  # a plain conversion would make all but the darkest white
        brightest = 65_535 if image.mode.startswith("I;16") else image.getextrema()[1]
        scale = 255 / (brightest if 0 < brightest < math.inf else 1)
        image = image.convert("F").point(lambda value: value * scale).convert("L")
    if image.has_transparency_data:
        white = import_for(source, "PIL.Image").new("RGBA", image.size, "white")
        white.alpha_composite(image.convert("RGBA"))
        image = white
    return image.convert("RGB")


def _encoded(image: Any, format: str, **settings: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format, exif=b"", **settings)
    return file.getvalue()
