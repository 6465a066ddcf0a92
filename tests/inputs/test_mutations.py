"""Whatever is done to a file, its reader returns something usable or raises an error that names the file."""

import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import save

from port.errors import InputError
from port.io.image import read_image
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.camera import read_camera
from port.models.lingbot.inputs.clip import Clip, plan_clip
from port.models.lingbot.inputs.motion import relative_poses
from port.models.lingbot.inputs.noise import read_noise
from port.models.lingbot.inputs.prompt import clean, read_text
from port.models.lingbot.request import Request
from tests.cli.harness import INTRINSICS, POSES, picture

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def saved(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def check_image(path):
    image = read_image(path)
    assert (image.dtype, image.shape[2:]) == (np.uint8, (3,))


def check_poses(path):
    camera = read_camera(path, fov=60, fps=16)
    assert np.isfinite(relative_poses(camera, Clip(16, 16, len(camera.poses), 2))).all()


def check_intrinsics(path):
    lens = read_camera(POSES, intrinsics=path).intrinsics
    assert lens.shape == (4,)
    assert np.isfinite(lens).all()


def check_noise(path):
    chunk = read_noise(path, Clip(16, 16, 1, 1), Settings(chunk_size=1)).chunk(0)
    assert (chunk.dtype, chunk.shape) == (np.float32, (4, 16, 1, 2, 2))
    assert np.isfinite(chunk).all()


def check_prompt(path):
    assert b"\0" not in clean(read_text(path)).encode()


def image_file(kind):
    exif = Image.Exif()
    exif[274] = 6
    return saved(Image.fromarray(picture(8, 12)).save, kind, exif=exif.tobytes())


NOISE = {"initial": np.ones((16, 1, 2, 2), "f4"), "renoise": np.ones((1, 3, 16, 1, 2, 2), "f4")}
SAMPLES = {
    **{f"image.{kind}": (image_file(kind), check_image) for kind in ("png", "jpeg", "webp")},
    "poses.npy": (saved(np.save, POSES[:3].astype("f4")), check_poses),
    "poses.npz": (saved(np.savez_compressed, data=POSES[:3], inds=[0, 1, 3]), check_poses),
    "intrinsics.npy": (saved(np.save, INTRINSICS), check_intrinsics),
    "noise.safetensors": (save(NOISE), check_noise),
    "prompt.txt": ("A café by the 川.".encode("utf-16"), check_prompt),
}


@st.composite
def mutated(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, min(len(data), 200)) | st.integers(0, len(data)))
        new = draw(st.binary(min_size=1, max_size=4) | st.sampled_from([b"\xff" * 4, b"999", b"-", b"\x7f"]))
        data[at : at + draw(st.sampled_from([len(new), len(new), len(new), 0, len(data)]))] = new
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
@seeded
@given(data=st.data())
def test_mutated_files(tmp_path, name, data):
    original, check = SAMPLES[name]
    path = tmp_path / name
    path.write_bytes(original)
    check(path)
    path.write_bytes(data.draw(mutated(original)))
    try:
        check(path)
    except InputError as error:
        assert name in str(error)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
KEYS = st.sampled_from(["prompt", "max_area", "frames", "chunk_size", "window", "sink", "shift", "timestep_indices"])


@seeded
@given(changes=st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2), max_size=2))
def test_mutated_case_descriptions(tmp_path, changes):
    (tmp_path / "image.png").write_bytes(SAMPLES["image.png"][0])
    np.save(tmp_path / "poses.npy", POSES)
    np.save(tmp_path / "intrinsics.npy", INTRINSICS)
    (tmp_path / "case.json").write_text(json.dumps({"prompt": "A walk.", **changes}))
    try:
        case = Request(case=tmp_path).read()
    except InputError as error:
        assert "case.json" in str(error)
        return
    assert isinstance(case.scene.prompt, str)
    with suppress(InputError):
        assert plan_clip(48, 80, 33, case.settings).frames in range(1, 34)
