"""Models and clips unlike the oracle's, against the reference."""

import copy
import dataclasses

import numpy as np
import pytest
import torch

from port import CameraPath, Settings, World
from port.errors import InputError, NonFiniteError
from port.gpu import shaders
from port.models.lingbot.checkpoint import export
from port.models.lingbot.checkpoint.synth import synthesize
from port.models.lingbot.config import DiTConfig, ModelConfig
from port.models.lingbot.inputs.lens import Lens
from port.models.lingbot.inputs.noise import SeededNoise
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.inputs.scene import Scene
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.pipeline import Reference, to_bytes
from port.models.mamba.config import SsmConfig
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig
from tests.world.helpers import assert_reproduces, joined

TEXT = TextConfig(vocab=400, dim=24, heads=3, head_dim=16, ffn_dim=40, layers=1)
NARROW = ModelConfig(DiTConfig(128, 72, 1, 24), TEXT, VaeConfig(2))
WIDE = ModelConfig(DiTConfig(384, 100, 3, 24, SsmConfig(16, 2, 64, 4, 1), (0, 2)), TEXT, VaeConfig(6))
SHORT = Settings(max_area=600, frames=5, chunk_size=1, window=2, sink=0)


def scene(height=16, width=32, poses=161, prompt="a red boat"):
    turn, path = np.linspace(0, 1, poses), np.tile(np.eye(4), (poses, 1, 1))
    path[:, 0, 0] = path[:, 2, 2] = np.cos(turn)
    path[:, 0, 2], path[:, 2, 0], path[:, 2, 3] = np.sin(turn), -np.sin(turn), turn**2
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return Scene(picture, prompt, CameraPath(path, Lens(np.array([400.0, 400.0, 416.0, 240.0]))))


def start(world, scene, settings, **options):
    return world.rollout(scene.image, scene.prompt, scene.camera, settings, **options)


def check(world, scene, settings, precision):
    rollout = start(world, scene, settings)
    ids = tokenize(scene.prompt, world.checkpoint.tokenizer)
    inputs = Inputs.prepare(scene.image, ids, scene.camera.poses, scene.camera.intrinsics, settings)
    with torch.no_grad():
        chunks = list(Reference(world.checkpoint).rollout(inputs, SeededNoise(0, rollout.clip, settings).chunk))
    latents, pixels = (torch.cat(parts, dim=1) for parts in zip(*chunks, strict=True))
    assert_reproduces(joined(rollout), (latents.numpy(), to_bytes(pixels).numpy()), precision)


def changed(checkpoint, part, name, change):
    weights = dict(checkpoint.parts[part])
    weights[name] = change(weights[name].astype(np.float32))
    return dataclasses.replace(checkpoint, **{part: weights})


@pytest.mark.slow
def test_other_widths_in_shards_upright_with_split_evictions(device, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_SHARD_BYTES", 10**7)
    export.save_upstream(synthesize(WIDE), tmp_path / "upstream")
    settings = Settings(max_area=900, frames=33, chunk_size=3, window=5, sink=1, shift=7.0)
    check(World(tmp_path / "upstream", device=device), scene(70, 25), settings, "f16")


@pytest.mark.parametrize("frames", [1, 5, 9])
def test_the_first_latent_frame_is_one_video_frame(portable_device, frames):
    world = World(synthesize(NARROW), device=portable_device, precision="f32")
    settings = dataclasses.replace(SHORT, frames=frames)
    assert start(world, scene(), settings).clip.frames == frames
    check(world, scene(), settings, "f32")


def test_past_the_encoders_reach_with_a_prompt_that_fills_every_row(portable_device):
    world = World(synthesize(NARROW), device=portable_device, precision="f32")
    settings = Settings(max_area=300, frames=129, chunk_size=11, window=-1, sink=0)
    check(world, scene(16, 16, prompt="a red boat " * 300), settings, "f32")


def test_a_text_encoder_whose_feed_forward_overflows_f16(portable_device):
    model = synthesize(dataclasses.replace(NARROW, vae=VaeConfig(8)))  # a norm over two channels is too touchy for f16
    loud = changed(model, "text", "blocks.0.ffn.fc2.weight", lambda weight: weight * 2e5)
    check(World(loud, device=portable_device), scene(), SHORT, "f16")


@pytest.mark.parametrize(
    ("part", "name", "layer"),
    [
        ("dit", "blocks.0.ffn.0.bias", "DiT: the output of blocks.0 "),
        ("vae", "decoder.upsamples.5.residual.6.bias", "VAE: the output of decoder.upsamples.5 "),
    ],
)
def test_an_overflow_names_the_layer_and_the_way_out(portable_device, part, name, layer):
    loud = changed(synthesize(NARROW), part, name, lambda bias: bias + 1e5)
    with pytest.raises(NonFiniteError, match=f"{layer}.*--precision f32"):
        list(start(World(loud, device=portable_device), scene(), SHORT))
    check(World(loud, device=portable_device, precision="f32"), scene(), SHORT, "f32")


def test_a_device_without_f16_runs_in_f32(portable_device, monkeypatch, caplog):
    def build(native, name, source, constants, real=shaders.build):
        assert "<f16>" not in source
        return real(native, name, source, constants)

    plain = copy.copy(portable_device)
    plain.f16, plain._pipelines = False, {}
    monkeypatch.setattr(shaders, "build", build)
    check(World(synthesize(NARROW, dtype=np.float16), device=plain), scene(), SHORT, "f32")
    assert "has no f16" in caplog.text


def test_a_seed_gives_the_same_bytes_and_another_does_not(portable_device):
    world = World(synthesize(NARROW), device=portable_device)
    first, again, other = (joined(start(world, scene(), SHORT, seed=seed))[1] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).mean() > 0.5


def test_an_interrupt_that_drops_work_spoils_no_later_run(portable_device, monkeypatch):
    def interrupt_once_the_timestep_is_tabulated(batch, real=portable_device.commands._encode):
        if any(getattr(getattr(command, "pipeline", None), "name", "") == "norm/rope" for command in batch):
            raise KeyboardInterrupt
        return real(batch)

    world = World(synthesize(NARROW), device=portable_device, precision="f32")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(portable_device.commands, "_encode", interrupt_once_the_timestep_is_tabulated)
        list(start(world, scene(), SHORT))
    check(world, scene(), SHORT, "f32")


def test_a_hybrid_with_one_token_a_frame(portable_device):
    hybrid = dataclasses.replace(NARROW, dit=DiTConfig(128, 72, 1, 24, SsmConfig(16, 2, 64, 4, 1), (0,)))
    settings = Settings(max_area=256, frames=13, chunk_size=2, window=2, sink=0)
    check(World(synthesize(hybrid), device=portable_device, precision="f32"), scene(16, 16), settings, "f32")


def test_a_cut_is_noted_once(portable_device, caplog):
    caplog.set_level("INFO", "port")
    start(World(synthesize(NARROW), device=portable_device), scene(poses=5), dataclasses.replace(SHORT, frames=9))
    assert caplog.text.count("The video is cut from 9 to 5 frames") == 1


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match="f16, f32 or int8"):
        World(precision="f8")
