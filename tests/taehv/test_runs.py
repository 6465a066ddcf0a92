"""The tiny decoder in worlds and commands."""

import numpy as np
import pytest
from PIL import Image

from port import World
from port import gpu as devices
from port.errors import CheckpointError, InputError
from port.io import write_tensors
from port.models.lingbot import simulation, world
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.decoding import decoded
from port.models.lingbot.latents import LEAD_IN, Stored, Stretch
from port.models.taehv.checkpoint import seeded_weights
from tests.conftest import device_for
from tests.taehv.helpers import CHECKPOINT, FLAGS, NARROW, PICTURE, SETTINGS, fitted_weights, picture_latent
from tests.verify.helpers import port

pytestmark = pytest.mark.portable

RELEASED_WORLD = CHECKPOINT.parents[1] / "live" / "format-1.world"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, latent = tmp_path_factory.mktemp("decoders"), picture_latent(device_for("portable"))
    for variant in ("taehv", "lighttae"):
        write_tensors(folder / f"{variant}.safetensors", fitted_weights(latent, variant))
    write_tensors(folder / "seeded.safetensors", seeded_weights(NARROW))
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture
def gpu(monkeypatch):
    gpu = device_for("portable").twin()
    for module in (world, devices):
        monkeypatch.setattr(module, "open_device", lambda *_: gpu)
    return gpu


def first_chunk(world):
    return next(iter(world.rollout(PICTURE, "a boat", settings=SETTINGS, actions="none-1")))


@pytest.mark.parametrize("variant", ["taehv", "lighttae"])
def test_it_tells_the_variants_apart_and_never_loads_the_wan_decoder(gpu, files, variant, monkeypatch):
    monkeypatch.setattr(simulation.Decoder, "__init__", lambda *_: pytest.fail("The Wan decoder was loaded."))
    world = World(CHECKPOINT, decoder=files[variant])
    first_chunk(world)
    assert world.checkpoint.decoder.variant == variant


def test_a_decoder_for_another_model_is_refused(gpu, files):
    with pytest.raises(CheckpointError, match="another model"):
        first_chunk(World(CHECKPOINT, decoder=files["seeded"]))


def test_a_saved_world_goes_on_with_its_own_decoder_only(gpu, files, tmp_path):
    live = World(CHECKPOINT, decoder=files["seeded"], decoder_kind="lighttae").live(PICTURE, "a boat", SETTINGS)
    for _ in range(5):  # the last is replayed
        live.step()
    live.save(path := tmp_path / "tiny.world")
    resumed = World(CHECKPOINT, decoder=files["seeded"]).resume(path)
    assert np.array_equal(resumed.step("w-4").frames, live.step("w-4").frames)
    for other in ({}, {"decoder": files["taehv"]}, {"decoder": files["seeded"], "decoder_kind": "taehv"}):
        with pytest.raises(InputError, match="saved with a tiny decoder"):
            World(CHECKPOINT, **other).resume(path)
    with pytest.raises(InputError, match="saved with the Wan"):
        World(CHECKPOINT, precision="f32", decoder=files["seeded"]).resume(RELEASED_WORLD)


def test_latents_decode_to_the_video_of_either_decoder(gpu, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PICTURE).save("picture.png")
    port("convert", CHECKPOINT, "--decoder", files["seeded"], "--decoder-kind", "taehv", "-o", "both")
    port("convert", CHECKPOINT, "-o", "both")  # which keeps the decoder and its kind
    scene = ["--checkpoint", "both", "--image", "picture.png", "--prompt", "a boat", "--actions", "w-8", *FLAGS]
    for name in ("wan", "tiny"):
        chosen = ["--decoder", "tiny"] * (name == "tiny")
        port("generate", *scene, *chosen, "-o", f"{name}.npy", "--save-latents", f"{name}.safetensors")
    assert not np.array_equal(np.load("wan.npy"), np.load("tiny.npy"))

    port("decode", "tiny.safetensors", "--checkpoint", CHECKPOINT, "-o", "again.npy")
    assert np.array_equal(np.load("again.npy"), np.load("wan.npy"))
    port("decode", "wan.safetensors", "--decoder", files["seeded"], "--decoder-kind", "taehv", "-o", "again.npy")
    assert np.array_equal(np.load("again.npy"), np.load("tiny.npy"))

    assert "--checkpoint" in port("decode", "wan.safetensors", "-o", "wrong.npy", status=2)
    refused = port("decode", "wan.safetensors", "--checkpoint", "both", "--decoder", files["seeded"], status=2)
    assert "another model" in refused
    assert "stores no tiny" in port("decode", "wan.safetensors", "--checkpoint", CHECKPOINT, "--decoder=tiny", status=2)


def test_a_lead_in_gives_the_frames_of_the_whole_stream(gpu):
    latents = np.random.default_rng(0).standard_normal((16, LEAD_IN + 3, 2, 2), np.float32)
    networks = simulation.Networks(open_checkpoint(CHECKPOINT), gpu, "f16")

    def last_frames(lead_in):
        [frames] = decoded(networks, Stored([Stretch(latents[:, -1 - lead_in : -1], latents[:, -1:])], None))
        return frames

    whole = last_frames(LEAD_IN + 2)
    assert np.array_equal(last_frames(LEAD_IN), whole)
    assert not np.array_equal(last_frames(1), whole)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"initial": np.zeros((16, 1, 2, 2), np.float32)}, "no tensor named latents"),
        ({"latents": np.zeros((48, 1, 2, 2), np.float32)}, "[48, 1, 2, 2]"),
        ({"latents": np.zeros((16, 0, 2, 2), np.float32)}, "[16, 0, 2, 2]"),
        ({"latents": np.full((16, 1, 2, 2), np.nan, np.float32)}, "NaN"),
        ({"latents": np.zeros((16, 2, 2, 2), np.float32), "restarts": np.array([2])}, "restarts"),
    ],
)
def test_decode_refuses_what_is_not_latents(tmp_path, tensors, cause):
    write_tensors(tmp_path / "bad.safetensors", tensors)
    assert cause in port("decode", tmp_path / "bad.safetensors", "-o", tmp_path / "video.mp4", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.safetensors"]
