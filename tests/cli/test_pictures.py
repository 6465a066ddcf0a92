import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from tests.cli.harness import picture

RGB = picture()
GREY = RGB[..., 0] // 2 + RGB[..., 1] // 2
GREY_RGB = np.stack([GREY] * 3, axis=-1)


def difference(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, np.uint8)
    return np.abs(found.astype(int) - expected).max()


@pytest.mark.parametrize(
    ("name", "image", "options", "expected", "loss"),
    [
        ("mon été.png", Image.fromarray(RGB), {}, RGB, 0),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA"), {}, RGB, 0),
        ("grey.png", Image.fromarray(GREY), {}, GREY_RGB, 0),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), {}, GREY_RGB, 0),
        ("palette.png", Image.fromarray(GREY_RGB).quantize(), {}, GREY_RGB, 0),
        ("palette.gif", Image.fromarray(GREY_RGB).quantize(), {}, GREY_RGB, 0),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY_RGB, 0),
        ("deep.tiff", Image.fromarray(GREY.astype(">u2") * 257), {}, GREY_RGB, 0),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY_RGB, 0),
        ("float.tiff", Image.fromarray(GREY / np.float32(255)), {}, GREY_RGB, 0),
        ("cmyk.tiff", Image.fromarray(RGB).convert("CMYK"), {}, RGB, 0),
        ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK"), {"quality": 98}, RGB, 3),
        ("bad-profile.jpg", Image.fromarray(RGB).convert("CMYK"), {"quality": 98, "icc_profile": b"junk"}, RGB, 3),
        ("lossless.webp", Image.fromarray(RGB), {"lossless": True}, RGB, 0),
        ("plain.bmp", Image.fromarray(RGB), {}, RGB, 0),
        ("really-a-png.JPG", Image.fromarray(RGB), {"format": "PNG"}, RGB, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_picture_in_any_ordinary_form_gives_the_same_pixels(studio, name, image, options, expected, loss):
    image.save(name, **options)
    assert difference(studio.generate("--image", name).image, expected) <= loss


def colourless_inks():
    """An ICC profile in which only black ink darkens the paper."""
    ramp = bytes(range(256))
    corners = bytes([255, 128, 128, 0, 128, 128]) * 8  # Lab, without and with black, for each mix of the others
    table = b"mft1" + struct.pack(">4x3Bx9i", 4, 3, 2, *np.eye(3, dtype=int).ravel() << 16)
    table += ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_cmyk_is_read_through_its_profile(studio):
    Image.new("CMYK", (80, 48), (255, 0, 0, 0)).save("cyan.tiff", icc_profile=colourless_inks())
    assert studio.generate("--image", "cyan.tiff").image.min() > 250


def display_p3():
    """A matrix profile with P3's primaries, adapted to D50, and sRGB's curve."""
    fixed = lambda *values: struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))  # noqa: E731
    white = fixed(0.9642, 1, 0.8249)
    curve = b"para" + struct.pack(">4xH2x", 3) + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    points = {b"rXYZ": (0.5151, 0.2412, -0.0011), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    tags = {name: b"XYZ \0\0\0\0" + fixed(*point) for name, point in points.items()}
    tags |= dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], curve)
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        table, data = table + struct.pack(">4sII", name, start + len(data), len(tag)), data + tag
    header = struct.pack(">I4xI12s12x4s28x12s48x", start + len(data), 0x04000000, b"mntrRGB XYZ ", b"acsp", white)
    return header + table + data


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "RGB"), ("a.tiff", "RGB")]
)
def test_display_p3_is_converted(studio, name, mode):
    orange = Image.new("RGB", (80, 48), (200, 100, 50))
    (orange.quantize() if mode == "P" else orange.convert(mode)).save(name, icc_profile=display_p3())
    assert difference(studio.generate("--image", name).image, np.full_like(RGB, (215, 93, 31))) <= 2


def test_an_srgb_profile_changes_nothing(studio):
    Image.fromarray(RGB).save("a.png", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    assert difference(studio.generate("--image", "a.png").image, RGB) == 0


def test_sixteen_bit_colour(studio):
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *RGB.shape[:2], "rgb48be"
    frame = av.VideoFrame.from_ndarray(RGB.astype(np.uint16) * 257, format="rgb48be")
    Path("deep.png").write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))
    assert difference(studio.generate("--image", "deep.png").image, RGB) == 0


STORED = {
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize(
    ("suffix", "orientation"), [(".jpg", turn) for turn in STORED] + [(".png", 6), (".webp", 6), (".tiff", 6)]
)
def test_a_phone_picture_is_fed_upright(studio, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {".jpg": {"quality": 98, "subsampling": 0}, ".webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(STORED[orientation]).save(f"phone{suffix}", exif=exif, **options)
    assert difference(studio.generate("--image", f"phone{suffix}").image, RGB) <= 3


def test_a_malformed_tag_does_not_hide_the_orientation(studio):
    orientation, resolution_as_text = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(STORED[6]).save("edited.jpg", exif=exif, quality=98, subsampling=0)
    assert difference(studio.generate("--image", "edited.jpg").image, RGB) <= 3


def test_unreadable_exif_is_only_warned_of(studio):
    Image.fromarray(RGB).save("edited.png", exif=b"not a TIFF header")
    given = studio.generate("--image", "edited.png")
    assert difference(given.image, RGB) == 0
    assert "edited.png has EXIF data that cannot be read" in given.stderr


def test_bytes_stored_as_32_bit_greys_do_not_turn_black(studio):
    Image.fromarray(GREY.astype(np.int32)).save("counts.tiff")
    assert "unknown scale" in studio.refuse("--image", "counts.tiff")


def test_a_camera_s_capitals_in_an_example_folder(studio):
    Path("scene/image.png").rename("scene/image.PNG")
    assert difference(studio.generate().image, RGB) == 0


def test_transparent_parts_become_white_with_a_note(studio):
    pixels = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    pixels[:10, :, 3] = 0
    Image.fromarray(pixels).save("cut-out.png")
    given = studio.generate("--image", "cut-out.png")
    assert (given.image[:10] == 255).all()
    assert difference(given.image[10:], RGB[10:]) == 0
    assert "cut-out.png has transparent parts" in given.stderr


def claiming_size(png, side):
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda png: png[: len(png) // 2], "damaged"),
        (lambda png: b"", "not a picture"),
        (lambda png: b"<html>Not found</html>", "not a picture"),
        (lambda png: claiming_size(png, 17_000), "256 million pixels"),
        (lambda png: claiming_size(png, 100_000), "256 million pixels"),
    ],
)
def test_a_broken_picture_is_refused(studio, damage, cause):
    Path("bad.png").write_bytes(damage(Path("scene/image.png").read_bytes()))
    message = studio.refuse("--image", "bad.png")
    assert "bad.png" in message
    assert cause in message


def test_a_missing_picture_is_named_as_plain_text(studio):
    assert r"[red]\x1b[2J.png cannot be read: No such file" in studio.refuse("--image", "[red]\x1b[2J.png")


def test_a_sliver_is_refused(studio):
    Image.new("RGB", (4000, 10)).save("sliver.png")
    assert "side under 16 pixels" in studio.refuse("--image", "sliver.png")


def test_an_example_folder_must_have_one_picture(studio):
    Image.fromarray(RGB).save("scene/image.jpg")
    assert "both image.jpg and image.png" in studio.refuse()
    Path("scene/image.png").unlink()
    assert difference(studio.generate().image, RGB) <= 10
