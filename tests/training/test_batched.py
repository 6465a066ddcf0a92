"""Training's batched networks compute what the reference does, frame by frame, from the same parameters."""

import numpy as np
import torch

from port.models.lingbot.inputs.actions import absolute_poses, action_poses, parse_actions
from port.models.lingbot.reference import camera
from port.models.lingbot.reference.dit import DiT
from training.batched_dit import STEPS, BatchedDit, to_tokens
from training.batched_vae import BatchedVae
from training.design import CHUNK, FOCAL, HEIGHT, MODEL, SETTINGS, WIDTH
from training.optimizer import Optimizer
from training.paths import Walks, pose_at
from training.pool import folded_rays
from training.prompts import ROWS, encode
from training.vae_stage import new_vae


def disturbed(network):
    for weight in network.requires_grad_(False).parameters():
        weight += 0.02 * torch.randn_like(weight)
    return network


def test_vae_equals_the_reference():
    torch.manual_seed(0)
    vae = disturbed(new_vae())
    clips = torch.randn(2, 4, 16, 24, 4, 3)
    batched = BatchedVae(vae)
    latents = batched.encode(clips)
    pixels = batched.decode(latents, torch.float32)
    for clip, z, decoded in zip(clips, latents.permute(0, 4, 1, 2, 3), pixels, strict=True):
        first, *rest = clip.permute(0, 4, 3, 1, 2)
        torch.testing.assert_close(z, torch.cat(list(vae.encode([first[:, 3:], *rest], {})), 1), atol=1e-4, rtol=1e-4)
        frames = decoded.permute(4, 0, 3, 1, 2).flatten(1, 2)[:, 3:]
        torch.testing.assert_close(frames, torch.cat(list(vae.decode(z, {})), 1), atol=1e-4, rtol=1e-4)


def test_dit_equals_the_reference_with_its_cache_and_changing_prompts():
    torch.manual_seed(0)
    clips, chunks, grid = 2, 4, (2, 3)
    tokens, basis = CHUNK * grid[0] * grid[1], torch.randn(8, 1536) / 40
    dit = disturbed(DiT(MODEL.dit))
    dit.blocks[1].ssm.conv1d.weight.normal_()
    dit.blocks[1].ssm.A_log.uniform_(-2, 0)
    batched = BatchedDit(dit, basis, chunks * CHUNK, grid, torch.float32).requires_grad_(False)
    clean, noisy, condition = (torch.randn(clips, chunks, CHUNK, 4, 6, channels) for channels in (16, 16, 20))
    rays, steps = torch.randn(clips, chunks, tokens, 1536), torch.tensor([[0, 1, 2, 3], [3, 0, 0, 2]])
    text = torch.randn(clips, chunks, ROWS, MODEL.text.dim)
    text[:, :, 5:] = 0
    flows = batched(*(to_tokens(x).flatten(2, 3) for x in (clean, noisy, condition)), rays @ basis.T, text, steps)

    dit = batched.reference()
    for clip in range(clips):
        cache = dit.new_cache(chunks * CHUNK, tokens // CHUNK, SETTINGS)
        for chunk in range(chunks):
            at = clip, chunk
            for block in cache:
                block.text.kv = None
            given = (rays[at], text[at][:5], cache, chunk * CHUNK)
            x, x0 = (torch.cat([latents[at], condition[at]], -1).permute(3, 0, 1, 2) for latents in (noisy, clean))
            flow = to_tokens(dit(x, STEPS[steps[at]].t, *given, False).permute(1, 2, 3, 0))
            torch.testing.assert_close(flows[at], flow.flatten(0, 1), atol=1e-4, rtol=1e-4)
            dit(x0, 0, *given, True)


def test_rays_are_those_that_the_port_gets_from_actions():
    keys = parse_actions("wl-5,ia-7,skj-4")
    poses = pose_at(*map(np.array, (3.0, 5.0, 1.0, 0.0))) @ absolute_poses(keys)
    poses = torch.tensor(np.concatenate([poses[:1].repeat(3, 0), poses])).float().view(1, 5, 4, 4, 4)
    lens = torch.tensor([FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2])
    expected = camera.Plucker()(torch.tensor(action_poses(keys, 5)), lens, HEIGHT, WIDTH)
    torch.testing.assert_close(folded_rays(Walks(poses, lens[:1], None)).flatten(0, 2), expected)


def test_only_words_that_name_a_look_reach_the_dit():
    plain, night, moon, day = encode(["Zebras, überall!", "NIGHT", "moonlit", "day"])
    assert plain.norm(dim=1).max() < 0.05 * night[0].norm()
    assert (night[0] - moon[0]).norm() < 0.1 * (night[0] - day[0]).norm()


def test_optimizer_fits_matrices_of_any_shape_and_survives_nan():
    torch.manual_seed(0)
    shapes = [(5, 3), (4, 300), (6, 2, 3, 3), (7,)]
    weights = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    targets = [0.1 * torch.randn(shape) for shape in shapes]
    optimizer = Optimizer(weights[:3], weights[3:], decay=0)
    for step in range(150):
        optimizer.rate.fill_(0.03 * (1 - step / 150))
        loss = sum((weight - target).square().sum() for weight, target in zip(weights, targets, strict=True))
        optimizer.minimise(loss * (torch.nan if step == 20 else 1))
    assert optimizer.skipped == 1
    torch.testing.assert_close(weights, targets, atol=0.01, rtol=0)
