"""PyTorch's side of each op that port/specs declares. Layouts are the port's: channels come last."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from port.reference.layers import EPS, Attend


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, strategy: str | None = None, **geometry: Any
) -> Tensor:
    """`strategy` only tells the port's cases apart."""
    return functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, **geometry).permute(0, 2, 3, 1)


def camera_patch(rays: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Rays [6, height, width] to tokens [height / 2 · width / 2, out]."""
    return functional.conv2d(rays[None], weight, bias, stride=2)[0].flatten(1).T


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(x, weight, bias)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def conv3d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, upsample: bool = False) -> Tensor:
    """One output frame from x [frames, height, width, channels]. Stride 2 pads only the bottom and right."""
    clip = x[None].permute(0, 4, 1, 2, 3)
    if upsample:
        clip = functional.interpolate(clip, scale_factor=(1, 2, 2))
    if stride > 1:
        clip = functional.pad(clip, (0, 1, 0, 1))
    pad = weight.shape[-1] // 2 if stride == 1 else 0
    return functional.conv3d(clip, weight, bias, (1, stride, stride), (0, pad, pad))[0, :, 0].permute(1, 2, 0)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return Attend().forward(q, k, v).view(q.shape)


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return functional.layer_norm(x, scale.shape, scale, shift, EPS)


def rms_norm_silu(x: Tensor, weight: Tensor) -> Tensor:
    return functional.silu(functional.rms_norm(x, weight.shape, weight, EPS))


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """state ← state·exp(δA) + B·(xδ) and y = state·C, with δ = softplus(dt). Returns y and the last state.

    x: [sequences, tokens, heads, width]; dt: [sequences, tokens, heads]; a: [heads, states] or [heads, 1];
    b, c: [sequences, tokens, groups, states]; state: [sequences, heads, width, states].
    """
    delta = functional.softplus(dt)[..., None, None]
    b, c = (shared.repeat_interleave(x.shape[2] // shared.shape[2], dim=2)[..., None, :] for shared in (b, c))
    outputs = []
    for t in range(x.shape[1]):
        state = state * torch.exp(delta[:, t] * a[:, None, :]) + b[:, t] * (x[:, t, ..., None] * delta[:, t])
        outputs.append((state * c[:, t]).sum(-1))
    return torch.stack(outputs, dim=1), state


def scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, pool: Tensor, indices: list[int] | None = None, **_: object
) -> dict[str, Tensor]:
    """The recurrence in float64. How the kernel is lowered, and where its inputs lie, make no difference here."""
    state = pool if indices is None else pool[indices]
    y, last = selective_scan(x.double(), dt.double(), a.double(), b.double(), c.double(), state.double())
    return {"y": y.to(x.dtype), "last": last.to(x.dtype)}


def transformer_block(x: Tensor, heads: int, **weights: Tensor) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def layer(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    q, k, v = layer("attn.qkv", norm("norm1", x)).view(len(x), 3, heads, -1).unbind(1)
    x = x + layer("attn.proj", Attend().forward(q, k, v))
    return x + layer("mlp.fc2", functional.gelu(layer("mlp.fc1", norm("norm2", x)), approximate="tanh"))


def linear_backward(dy: Tensor, x: Tensor, weight: Tensor) -> dict[str, Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight, weight.new_zeros(len(weight)))]
    gradients = torch.autograd.grad(functional.linear(*leaves), leaves, dy)
    return dict(zip(("dx", "dweight", "dbias"), gradients, strict=True))


def relu_backward(dy: Tensor, x: Tensor) -> Tensor:
    shape = torch.broadcast_shapes(dy.shape, x.shape)  # type: ignore[no-untyped-call]
    leaf = x.detach().expand(shape).contiguous().requires_grad_()
    return torch.autograd.grad(leaf.relu(), leaf, dy.expand(shape))[0]
