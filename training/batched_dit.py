"""The reference's DiT over a batch of clips in one pass, with its parameters.

Each clip goes through twice, side by side: as the clean passes that fill the cache, and as noisy chunks. A chunk of
either kind sees itself and the clean past. The stream is [clips, 2, chunks, tokens, D], the clean copy first.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from port.models.lingbot.config import HEAD_DIM, TEXT_ROWS
from port.models.lingbot.reference.block import Block, Place
from port.models.lingbot.reference.dit import DiT, time_features
from port.models.lingbot.reference.sampler import schedule
from port.models.mamba.reference import Mamba2Mixer
from training.design import CHUNK, SETTINGS
from training.speed import fused

STEPS = schedule(SETTINGS)


def to_tokens(latents: Tensor) -> Tensor:
    """[..., h, w, c] to [..., h/2 · w/2, 4c], in the order of the head's outputs."""
    *outer, height, width, channels = latents.shape
    cells = latents.reshape(*outer, height // 2, 2, width // 2, 2, channels).transpose(-4, -3)
    return cells.reshape(*outer, -1, 4 * channels)


class BatchedDit(nn.Module):
    """The rays come as coordinates in `basis` [features, 1536], and their embedding is learnt in those."""

    def __init__(self, dit: DiT, basis: Tensor, frames: int, grid: tuple[int, int], dtype: torch.dtype) -> None:
        super().__init__()
        self.dit, self.basis, self.dtype = dit, basis, dtype
        embedding = dit.patch_embedding_wancamctrl.weight.requires_grad_(False)
        self.ray_embedding = nn.Parameter((embedding.cpu().double() @ basis.cpu().double().pinverse()).to(embedding))
        self.times = torch.stack([time_features(t, basis.device) for t in (0, *(step.t for step in STEPS))]).float()
        place = Place.at(0, (frames, *grid), False, like=basis)
        self.cos, self.sin = (part.view(frames // CHUNK, -1, 1, HEAD_DIM // 2) for part in (place.cos, place.sin))
        self.sees = _visibility(frames).to(basis.device)

    def reference(self) -> DiT:
        """The reference's network, brought up to date."""
        weight = self.dit.patch_embedding_wancamctrl.weight
        weight.copy_(self.ray_embedding.detach().double() @ self.basis.double())
        return self.dit

    def forward(
        self, clean: Tensor, noisy: Tensor, condition: Tensor, rays: Tensor, text: Tensor, steps: Tensor
    ) -> Tensor:
        """The flow of the noisy chunks, [B, K, L, 64].

        clean, noisy: [B, K, L, 64]; condition: [B, K, L, 80]; rays: [B, K, L, features];
        text: [B, K, rows, width], ending in a row of padding; steps: [B, K], indices into the sampler's.
        """
        dit, dtype = self.dit, self.dtype
        weight, bias = dit.patch_embedding.weight[:, :, 0].permute(0, 2, 3, 1), dit.patch_embedding.bias
        given = functional.linear(condition, weight[..., 16:].flatten(1), bias)
        x = functional.linear(torch.stack([clean, noisy], 1), weight[..., :16].flatten(1)) + given[:, None]

        p = functional.linear(rays, self.ray_embedding, dit.patch_embedding_wancamctrl.bias).to(dtype)
        camera = p + _linear(dit.c2ws_hidden_states_layer2, functional.silu(_linear(dit.c2ws_hidden_states_layer1, p)))
        text = dit.text_embedding(text).to(dtype)
        times = torch.stack([torch.zeros_like(steps), steps + 1], 1)[..., None]
        e = dit.time_embedding(self.times)
        chosen = (times == torch.arange(len(e), device=e.device)).float()
        time = (chosen @ dit.time_projection(e)).unflatten(-1, (6, 1, -1))

        for block in dit.blocks:
            assert isinstance(block, Block)
            modulation = block.modulation[0, :, None] + time
            if hasattr(block, "ssm"):
                x = _scan(block.ssm, x, modulation, self.sees, dtype)
            else:
                x = _self_attend(block, x, modulation, self.cos, self.sin, dtype)
            x = _finish_block(block, x, modulation, camera, text)

        shift, scale = (dit.head.modulation[0, :, None] + (chosen[:, 1] @ e)[:, :, None, None]).unbind(2)
        flow: Tensor = dit.head.head(_modulate(x[:, 1], scale, shift))
        return flow


@fused
def _self_attend(block: Block, x: Tensor, modulation: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype) -> Tensor:
    attention = block.self_attn
    shift, scale, gate = modulation.unbind(3)[:3]
    a = _modulate(x, scale, shift).to(dtype)
    layers = (attention.q, attention.k, attention.v)
    weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
    q, k, v = functional.linear(a, weight.to(dtype), bias.to(dtype)).chunk(3, -1)
    q = _rope(_rms(q, attention.norm_q.weight), cos, sin).to(dtype)
    k = _rope(_rms(k, attention.norm_k.weight), cos, sin).to(dtype)
    q, k, v = (part.flatten(0, 2).transpose(1, 2) for part in (q, _with_past(k), _with_past(_heads(v))))
    mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape)
    return x + gate * _linear(attention.o, mixed)


def _with_past(own: Tensor) -> Tensor:
    """Adds the clean chunk before. The first chunk gets itself again, which changes no softmax and needs no mask."""
    past = torch.cat([own[:, :, :1], own[:, :1, :-1].expand_as(own[:, :, 1:])], 2)
    return torch.cat([past, own], 3)


@fused
def _scan(ssm: Mamba2Mixer, x: Tensor, modulation: Tensor, sees: Tensor, dtype: torch.dtype) -> Tensor:
    """The recurrence at each token position, unrolled into a sum over the frames that each frame sees."""
    shift, scale, gate = modulation.unbind(3)[:3]
    a = torch.unflatten(_modulate(x, scale, shift).to(dtype), 3, (CHUNK, -1))  # [B, 2, K, C, P, D]
    z, xbc, dt = torch.split(_linear(ssm.in_proj, a), [ssm.inner, ssm.inner + 2 * ssm.shared, ssm.heads], -1)
    past = torch.cat([torch.zeros_like(xbc[:, :1, :1]), xbc[:, :1, :-1]], 2).expand_as(xbc)
    padded, taps = torch.cat([past, xbc], 3), ssm.conv1d.weight[:, 0].flip(1).unbind(1)
    xbc = ssm.conv1d.bias + sum(tap * padded[:, :, :, CHUNK - lag : 2 * CHUNK - lag] for lag, tap in enumerate(taps))
    u, b, c = torch.split(functional.silu(xbc).to(dtype), [ssm.inner, ssm.shared, ssm.shared], -1)

    delta = functional.softplus(dt.float() + ssm.dt_bias).flatten(1, 3).permute(0, 2, 3, 1)  # [B, P, heads, frames]
    elapsed = (delta[..., None, :] * sees).sum(-1) * ssm.A_log.exp()[:, None]
    decay = ((elapsed[..., None, :] - elapsed[..., None]) * sees).exp() * sees * delta[..., None, :]
    groups = ssm.config.groups
    match = _by_position(c, groups) @ _by_position(b, groups).mT
    weights = (torch.unflatten(decay, 2, (groups, -1)) * match[:, :, :, None]).flatten(2, 3).to(dtype)
    y = (weights @ _by_position(u, ssm.heads)).permute(0, 3, 1, 2, 4).reshape(u.shape)

    y = y + (torch.unflatten(u, -1, (ssm.heads, -1)) * ssm.D[:, None]).flatten(-2)
    y = torch.unflatten(y * functional.silu(z), -1, (groups, -1))
    y = (y * (y.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).flatten(-2) * ssm.norm.weight
    out: Tensor = x + gate * _linear(ssm.out_proj, y.to(dtype)).flatten(3, 4)
    return out


def _by_position(x: Tensor, heads: int) -> Tensor:
    """[B, 2, K, C, P, heads · width] to [B, P, heads, frames of both copies, width]."""
    return torch.unflatten(x.flatten(1, 3), -1, (heads, -1)).permute(0, 2, 3, 1, 4)


def _visibility(frames: int) -> Tensor:
    """Whether the state of each frame (clean ones, then noisy ones) holds each other frame."""
    index = torch.arange(2 * frames)
    noisy, chunk = index // frames, index % frames // CHUNK
    own = (index[:, None] // CHUNK == index // CHUNK) & (index <= index[:, None])
    return (own | (noisy == 0) & (chunk < chunk[:, None])).float()


@fused
def _finish_block(block: Block, x: Tensor, modulation: Tensor, camera: Tensor, text: Tensor) -> Tensor:
    dtype, attention = camera.dtype, block.cross_attn
    c = camera + _linear(block.cam_injector_layer2, functional.silu(_linear(block.cam_injector_layer1, camera)))
    x = x * (1 + _linear(block.cam_scale_layer, c).float()[:, None]) + _linear(block.cam_shift_layer, c)[:, None]

    q = _heads(_rms(_linear(attention.q, block.norm3(x).to(dtype)), attention.norm_q.weight).to(dtype))
    k = _heads(_rms(_linear(attention.k, text), attention.norm_k.weight).to(dtype))
    v = _heads(_linear(attention.v, text))
    rows = text.shape[2]
    padding = (torch.arange(rows, device=x.device) == rows - 1) * math.log(TEXT_ROWS - rows + 1)
    scores = torch.einsum("bsklhd,bkrhd->bkhslr", q, k).float() * HEAD_DIM**-0.5 + padding
    mixed = torch.einsum("bkhslr,bkrhd->bsklhd", scores.softmax(-1).to(dtype), v)
    x = x + _linear(attention.o, mixed.flatten(-2))

    shift, scale, gate = modulation.unbind(3)[3:]
    hidden = functional.gelu(_linear(block.ffn[0], _modulate(x, scale, shift).to(dtype)), approximate="tanh")
    return x + gate * _linear(block.ffn[2], hidden)


def _linear(layer: nn.Module, x: Tensor) -> Tensor:
    assert isinstance(layer, nn.Linear)
    return functional.linear(x, layer.weight.to(x.dtype), None if layer.bias is None else layer.bias.to(x.dtype))


def _modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=1e-6), 1 + scale)


def _rms(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), weight.shape, weight, 1e-6)


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns the pairs, and leaves their first halves before their second: q·k does not mind the order."""
    even, odd = torch.unflatten(x, -1, (-1, HEAD_DIM // 2, 2)).unbind(-1)
    return torch.cat([even * cos - odd * sin, even * sin + odd * cos], -1)


def _heads(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (-1, HEAD_DIM))
