"""Matrix products and attention."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from port.compiler.capture.rules.table import counting, rewrite, rule
from port.compiler.capture.tracer import Tracer, paused
from port.ops.attention_tiles import MAX_HEAD_DIM

_SMALL_MATRIX = 8  # a batch of products with a side this short would leave most of each tile empty
_MOST_SCORES = 1 << 25  # in one bias, so that every device can bind it
_MASKED = -6e7  # f32 has steps of 4 or more from here on


def _on_complex(product: Any, a: Tensor, b: Tensor) -> Tensor:
    return torch.complex(
        product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real)
    )


@rule("linear")
def linear(tracer: Tracer, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if bias is not None:
        return functional.linear(x, weight) + bias
    if x.is_complex():
        return _on_complex(functional.linear, x, weight)
    rows, weight = x.reshape(-1, x.shape[-1]), weight.reshape(-1, x.shape[-1])
    if not x.is_floating_point() or x.shape[-1] == 1:
        return (rows[:, None] * weight).sum(-1).reshape(result.shape)
    return tracer.emit("linear", [rows, weight], result.reshape(len(rows), -1)).reshape(result.shape)


@rule("bmm")
def bmm(tracer: Tracer, result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    (batches, m, k), n = a.shape, b.shape[2]
    if a.is_complex():
        return _on_complex(torch.bmm, a, b)
    if batches == 1 or not b.stride(0):
        return functional.linear(a, b[0].T)
    if (not a.is_floating_point() or min(m, n, k) < _SMALL_MATRIX) and batches * m * n * k < 2**31:
        return (a[:, :, None] * b.mT[:, None]).sum(-1)
    return tracer.emit("product", [a, b.mT], result) if a.is_floating_point() else NotImplemented


@rewrite("_grouped_mm", "transformers.grouped_mm_fallback")
def grouped_mm(x: Tensor, weight: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """A mixture of experts. Shapes are static, so each row goes through every expert, and then takes its own."""
    if (x.ndim, weight.ndim) != (2, 3) or offs is None or bias is not None:
        return NotImplemented
    rows, experts = counting(x, len(x)), len(weight)
    every = functional.linear(x, weight.mT.flatten(0, 1)).unflatten(1, (experts, -1))
    return torch.where(rows[:, None] < offs[-1], every[rows, (rows[:, None] >= offs[:-1]).sum(1)], 0)


def _added(product: Any, x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    y = product(a, b) if alpha == 1 else product(a, b) * alpha
    return y + (x if beta == 1 else x * beta) if beta else y


rewrite("mm")(lambda a, b: functional.linear(a, b.T))
rewrite("mv")(lambda a, b: functional.linear(b, a))
rewrite("dot")(lambda a, b: (a * b).sum())
rewrite("addmm")(lambda *args, **kwargs: _added(torch.mm, *args, **kwargs))
rewrite("addbmm")(lambda *args, **kwargs: _added(lambda a, b: (a @ b).sum(0), *args, **kwargs))
rewrite("baddbmm")(lambda *args, **kwargs: _added(torch.bmm, *args, **kwargs))


@rule("scaled_dot_product_attention")
def attention(
    tracer: Tracer,
    result: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The batch is folded into the heads, and every mask becomes a bias."""
    if dropout:
        return NotImplemented
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if is_causal:
        causal = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
        mask = causal if mask is None else mask & causal if mask.dtype == torch.bool else mask.where(causal, -math.inf)
    bias, top = _bias(tracer, mask)
    if top is not None:
        q = torch.where(top > _MASKED, q, 0)  # beside such a bias, PyTorch's scores are rounded away
    q, k, v = (x.expand(*result.shape[:-2], *x.shape[-2:]) for x in (q, k, v))
    if max(q.shape[-1], v.shape[-1]) > MAX_HEAD_DIM or scale <= 0:
        scores = q @ k.mT * scale
        y = (scores if bias is None else scores + bias).softmax(-1).to(v.dtype) @ v
    else:
        y = _flash(tracer, q, k, v, bias, scale)
    return y if top is None else torch.where(top > -math.inf, y, 0)


def _bias(tracer: Tracer, mask: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """A bias under which each query has a key; and each query's largest entry, if some may have had none."""
    if mask is None:
        return None, None
    mask = torch.atleast_2d(mask)[tuple(slice(None if stride else 1) for stride in torch.atleast_2d(mask).stride())]
    bias = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask.float()
    top = bias.amax(-1, keepdim=True)
    if not tracer.varies(bias) and bool((top > _MASKED).all()):
        return bias if bool(bias.any()) else None, None
    return torch.where(top > -math.inf, bias - top, 0), top


def _flash(tracer: Tracer, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    batch, queries, keys, width = q.shape[:-2], q.shape[-2], k.shape[-2], max(q.shape[-1], v.shape[-1])
    if bias is not None and queries > 1 and batch.numel() * queries * keys > _MOST_SCORES:
        halves = zip(q.chunk(2, -2), bias.expand(*bias.shape[:-2], queries, -1).chunk(2, -2), strict=True)
        return torch.cat([_flash(tracer, some, k, v, their_bias, scale) for some, their_bias in halves], -2)
    padded = [functional.pad(x, (0, width - x.shape[-1])) if x.shape[-1] < width else x for x in (q, k, v)]
    operands = [x.movedim(-2, 0).reshape(x.shape[-2], -1, width) for x in padded]
    biases = [] if bias is None else [bias.expand(*batch, queries, keys).reshape(-1, queries, keys)]
    with paused():
        heads_first = [x.transpose(0, 1)[None] for x in operands]
        like = torch.ops.aten.scaled_dot_product_attention(*heads_first, *(b.to(q.dtype) for b in biases), scale=scale)
    y = tracer.emit("attention", [*operands, *biases], like[0].transpose(0, 1), value=scale)
    return y.reshape(queries, *batch, width).movedim(0, -2)[..., : v.shape[-1]]
