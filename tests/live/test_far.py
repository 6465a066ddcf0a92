"""Past the 1024 latent frames that upstream tabulates."""

import dataclasses
from decimal import Decimal

import numpy as np
import pytest
import torch

from port import World
from port.models.lingbot.inputs.actions import action_poses, parse_actions
from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.inputs.noise import SeededNoise
from port.models.lingbot.inputs.prompt import tokenize
from port.models.lingbot.reference.inputs import Inputs
from port.models.lingbot.reference.pipeline import Reference, to_bytes
from port.ops.rope import Positions
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT, SEED, SETTINGS, rewritten
from tests.world.helpers import assert_reproduces, joined

THREES = dataclasses.replace(SETTINGS, frames=129, chunk_size=3, timestep_indices=(0, 500))  # one lies astride 1024
LENS = np.array([400.0, 400.0, 416.0, 240.0])
MOVE = action_poses(parse_actions("wl-4"), 2)[1]
TURN = Decimal("6.283185307179586476925286766559")
PLACES = [(0, PROMPT), (3, PROMPT), (1020, PROMPT), (1023, PROMPT), (1026, "a green hill"), (3 * 10**8, PROMPT)]


def reference_chunks(checkpoint):
    """The reference fills its own window, and then its frame counter jumps just as the port's does."""
    reference, stream = Reference(checkpoint), {}
    inputs = Inputs.prepare(PICTURE, np.zeros(1), np.tile(np.eye(4), (129, 1, 1)), LENS, THREES)
    condition, cache = reference.encode_image(inputs), reference.dit.new_cache(33, 2, THREES)
    noise = SeededNoise(SEED, Clip(16, 32, 0, 0), THREES)
    for first, prompt in PLACES:
        moves = torch.tensor(MOVE).expand(first + 3, 4, 4) if first else torch.tensor(np.stack([np.eye(4), MOVE, MOVE]))
        now = dataclasses.replace(inputs, poses=moves, token_ids=torch.tensor(tokenize(prompt, checkpoint.tokenizer)))
        for block in cache:
            block.text.kv = None
        given, draws = condition[:, min(first, 30) :][:, :3], torch.tensor(noise.chunk(first // 3))
        latents = reference._denoise_chunk(now, first, reference.encode_text(now), given, draws, cache)
        yield latents.numpy(), to_bytes(torch.cat(list(reference.vae.decode(latents, stream)), dim=1)).numpy()


def test_across_frame_1024_and_far_beyond_with_changes_of_prompt(gpu, tmp_path):
    world, path = World(CHECKPOINT, device=gpu, precision="f32"), tmp_path / "far"
    live = world.live(PICTURE, PROMPT, THREES, seed=SEED, intrinsics=LENS)
    with torch.no_grad():
        expected = list(reference_chunks(world.checkpoint))
    for (first, prompt), chunk in zip(PLACES, expected, strict=True):
        if first != 3 * live.index:
            live.save(path)
            live = world.resume(rewritten(path, path, frame=first))
        live.prompt = prompt
        assert_reproduces(joined([live.step(["wl"] * live.next_actions)]), chunk, "f32")


@pytest.mark.parametrize("frame", [1024, 10**6, 10**9])
def test_angles_keep_their_phase(gpu, frame):
    angles = [float(frame * Decimal(10000) ** (Decimal(-pair) / 22) % TURN) for pair in range(22)]
    turns = Positions.of(gpu, frame, (1, 1, 1)).turns.numpy()[0]
    np.testing.assert_allclose(turns, np.stack([np.cos(angles), np.sin(angles)], -1), rtol=0, atol=3e-7)
