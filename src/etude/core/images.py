"""An image in a message. It is known by a hash of its file, and read only when it is needed."""

import base64
import hashlib
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self

from etude.core.text import byte_size, describe

if TYPE_CHECKING:
    import PIL.Image

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
MAX_BYTES, MAX_PIXELS = 50_000_000, 70_000_000
THUMBNAIL_SIDE = 16
USUAL_SIZE = 512
"""Of `--image-size`."""


@dataclass(frozen=True, slots=True)
class Image:
    """
    Attributes:
        size: Its width and height, upright.
        thumbnail: Its colours on a coarse grid, by which a resized or saved-again copy is found.
        read: Gives its file.
    """

    digest: str
    media_type: str = field(compare=False, repr=False)
    size: tuple[int, int] = field(compare=False, repr=False)
    thumbnail: bytes = field(compare=False, repr=False)
    read: Callable[[], bytes] = field(compare=False, repr=False)

    @classmethod
    def of(cls, data: bytes, most_pixels: int = MAX_PIXELS) -> Self:
        """Raises `ValueError`, with the cause in words, unless all of it can be decoded."""
        import PIL.Image

        pixels, media_type = _decoded(data, most_pixels)
        thumbnail = pixels.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), PIL.Image.Resampling.BOX)
        return cls(
            digest_of(data), media_type, pixels.size, thumbnail.tobytes(), partial(bytes, data)
        )

    @classmethod
    def from_url(cls, url: str, most_pixels: int = MAX_PIXELS) -> Self:
        return cls.of(data_in(url), most_pixels)

    @classmethod
    def from_pixels(cls, pixels: "PIL.Image.Image") -> Self:
        file = io.BytesIO()
        _in_rgb(pixels).save(file, "PNG")
        return cls.of(file.getvalue())

    @classmethod
    def unopened(cls, digest: str, read: Callable[[], bytes]) -> Self:
        """For one that need only be told from others."""
        return cls(digest, "image/*", (0, 0), b"", read)

    def pixels(self) -> "PIL.Image.Image":
        """In RGB, as a person sees it."""
        return _decoded(self.read())[0]

    def url(self) -> str:
        """A data URL of its file."""
        return _data_url(self.media_type, self.read())

    def scaled_url(self, longest: int, quality: int) -> str:
        """A data URL of a JPEG that is upright, no larger than this, and without metadata."""
        pixels, file = self.pixels(), io.BytesIO()
        pixels.thumbnail((longest, longest))
        pixels.info.clear()
        pixels.save(file, "JPEG", quality=quality)
        return _data_url("image/jpeg", file.getvalue())


def digest_of(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def data_in(url: str) -> bytes:
    header, _, payload = url.partition(",")
    if not (is_data_url(header) and header.lower().endswith(";base64")):
        raise ValueError("an image must be a data URL, as in data:image/png;base64,…")
    try:
        return base64.b64decode(payload)
    except ValueError:
        raise ValueError("the image's data URL is not valid base64") from None


def require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"the image has {byte_size(size)}, and the limit is {byte_size(MAX_BYTES)}"
        )


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _decoded(data: bytes, most_pixels: int = MAX_PIXELS) -> tuple["PIL.Image.Image", str]:
    """With its media type. Of an animation, the first frame."""
    import PIL.Image
    import PIL.ImageOps

    require_small(len(data))
    problem = f"the image has over {most_pixels:,} pixels, which is the limit"
    try:
        with warnings.catch_warnings(action="ignore"):
            opened = PIL.Image.open(io.BytesIO(data), formats=FORMATS)
            if opened.format == "TIFF" and getattr(opened, "is_animated", False):
                problem = "the image has several pages. Save each as a file of its own"
            elif opened.width * opened.height <= most_pixels:
                media_type = (
                    "image/jpeg" if opened.format == "MPO" else opened.get_format_mimetype()
                )
                return _in_rgb(PIL.ImageOps.exif_transpose(opened)), str(media_type)
    except PIL.Image.DecompressionBombError:
        pass
    except PIL.UnidentifiedImageError:
        problem = f"the image is damaged, or is none of {', '.join(FORMATS)}"
    except Exception as error:  # Each decoder has its own.
        problem = f"the image is damaged ({describe(error)})"
    raise ValueError(problem)


def _in_rgb(pixels: "PIL.Image.Image") -> "PIL.Image.Image":
    """Pillow's own conversion clips 16-bit grey to white, and shows what transparency hides."""
    import numpy as np
    import PIL.Image

    if pixels.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(pixels, np.float32))
        white = 65535 if pixels.mode.startswith("I;16") else max(1, float(values.max()))
        return PIL.Image.fromarray(
            (values * (255 / white)).round().clip(0).astype(np.uint8)
        ).convert("RGB")
    if pixels.has_transparency_data:
        paper = PIL.Image.new("RGBA", pixels.size, "white")
        pixels = PIL.Image.alpha_composite(paper, pixels.convert("RGBA"))
    return pixels.convert("RGB")
