"""Any ordinary picture, as the upright 8-bit sRGB pixels that a viewer would show."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError

from port.errors import InputError
from port.io import check_input

MAX_PIXELS = 256_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "QOI", "TGA")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} million pixels. Scale it down."

logger = logging.getLogger(__name__)


def read_image(source: str | Path | IO[bytes] | Image.Image | np.ndarray) -> np.ndarray:
    """uint8 `[H, W, 3]`. An array must be uint8 `[H, W]`, `[H, W, 3]` or `[H, W, 4]`."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        return _pixels(source, "The picture")
    try:
        if isinstance(source, str | Path):
            check_input(Path(source))
        with _our_limit(), Image.open(source, formats=_known_formats()) as image:
            return _pixels(image, str(source))
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly every kind on a damaged file
        raise InputError(f"{source} {_fault(error)}") from error


@contextmanager
def _our_limit() -> Iterator[None]:
    """Pillow's own limit is below a 200-megapixel phone's picture, and its warnings would reach the user."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _fault(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "is not a picture in a format that can be read. Save it as PNG, JPEG or WebP."
    if isinstance(error, OSError) and error.filename:
        return f"cannot be read: {error.strerror}. Check the path of the picture."
    return f"is a damaged picture ({error}). Copy or save it again."


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)] or not pixels.size:
        raise InputError(f"The picture is {pixels.dtype} {list(pixels.shape)}. Give uint8 [height, width, 3].")
    return Image.fromarray(pixels)


def _pixels(image: Image.Image, name: str) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"{name} {_TOO_LARGE}")
    image = _upright(image, name)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit_grey(image, name)
    if transparent := image.has_transparency_data:
        image = image.convert("RGBA")
    colours = _in_srgb(image, profile, name) if profile else image.convert("RGB")
    return np.array(_over_white(colours, image.getchannel("A"), name) if transparent else colours)


def _upright(image: Image.Image, name: str) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on the malformed ones that editors leave."""
    image.load()  # which turns a TIFF, and removes its tag
    try:
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # as varied as the decoders' own errors
        logger.warning("%s has EXIF data that cannot be read, so it is taken to be upright.", name)
        return image
    return image if turn is None else image.transpose(turn)


def _eight_bit_grey(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips deep greys at 255, which turns the picture white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if image.mode == "I" and 0 < values.max() <= 255:
        raise InputError(f"{name} has 32-bit greys up to {values.max()}, of unknown scale. Save it with 8 or 16 bits.")
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"{name} has grey values outside 0 to {white}. Save it with 8 or 16 bits a channel.")
    return Image.fromarray((np.rint(values * 255) if image.mode == "F" else values >> 8).astype(np.uint8))


def _in_srgb(image: Image.Image, icc: bytes, name: str) -> Image.Image:
    """The colours that the picture's profile means, such as a phone's Display P3."""
    from PIL import ImageCms

    plain = image.convert("RGB")
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        source = image if image.mode == "CMYK" else plain
        if profile.profile.xcolor_space == "GRAY" and _is_grey(plain):
            source = plain.convert("L")
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), source.mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        logger.warning("%s has a colour profile that cannot be used, so it is taken to be sRGB.", name)
        return plain
    converted = transform.apply(source)
    # The many profiles of sRGB itself differ by rounding, which must not change the picture.
    return converted if np.max(ImageChops.difference(converted, plain).getextrema()) > 1 else plain


def _is_grey(image: Image.Image) -> bool:
    """An editor may leave a grey profile on a picture that it has coloured."""
    return ImageChops.difference(image, image.convert("L").convert("RGB")).getbbox() is None


def _over_white(colours: Image.Image, alpha: Image.Image, name: str) -> Image.Image:
    """Dropping alpha would reveal whatever colours an editor left under it."""
    if np.asarray(alpha).min() < 255:
        logger.info("%s has transparent parts, which are filled with white.", name)
    layer = Image.merge("RGBA", (*colours.split(), alpha))
    return Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
