"""Functions of seeded tensors, by family. A family draws the inputs that its functions share."""

import math

import torch
from torch.nn import functional as F


class Draw:
    """Seeded shapes and tensors."""

    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def size(self, low=2, high=7):
        return int(torch.randint(low, high + 1, (), generator=self.generator))

    def floats(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def integers(self, low, high, *shape):
        return torch.randint(low, high, shape, generator=self.generator)


def _in_place(x, y):
    z = x.clone()
    z[:, 1::2] = y[:, 1::2] * 2
    z[0].mul_(3)
    z.transpose(0, 1)[1:].add_(y.transpose(0, 1)[:-1])
    z.masked_fill_(y > 1, -math.inf)
    return z


def _filled_by_index(x, i):
    z = torch.zeros_like(x)
    z[i] = 1.5
    z[x > 1] = -2
    return z


def elementwise(draw):
    shape = draw.size(), draw.size(), draw.size()
    x, y = 3 * draw.floats(*shape), draw.floats(shape[1], 1)
    return (x, y), {
        "exponentials": lambda x, y: (x.exp() + y.expm1()) * x.abs().log1p() + (x.abs() + 1).log2() - x.sigmoid(),
        "trigonometry": lambda x, y: (300 * x).sin() + x.cos() * y.tanh() + torch.atan2(x, y) + y.tanh().asin(),
        "activations": lambda x, y: F.gelu(x) + F.silu(y) + F.gelu(x, approximate="tanh") * F.softplus(x) + x.erf(),
        "more activations": lambda x, y: F.leaky_relu(x) + F.elu(x) * F.hardswish(y) + F.mish(x) + F.relu6(x),
        "powers": lambda x, y: x**3 + x.abs() ** y.tanh() + (x * x + 1) ** -0.5 + 2**y + x.floor() ** torch.tensor(3.0),
        "rounding": lambda x, y: x.round() + x.ceil() * y.sign() + x % 1.5 + x.fmod(0.7) + x // 0.8 + x.clamp(y, y + 1),
        "truths": lambda x, y: ((x > y) & ~(x > 2) | (y == 0)) ^ (x / (x > 0)).isinf(),
        "not finite": lambda x, y: torch.nan_to_num(torch.maximum(x.log(), y), 5.0) + (x.sqrt() != x.sqrt()),
    }


def integers(draw):
    shape = draw.size(), draw.size()
    i, j = draw.integers(-300, 300, *shape), draw.integers(1, 9, shape[1])
    return (i, j), {
        "division": lambda i, j: i // j + i % -j * 1000 + torch.div(i, -j, rounding_mode="trunc") + i.fmod(j),
        "bits": lambda i, j: (i << 2 | j) ^ (i >> j) & ~j,
        "casts": lambda i, j: (i / j).long() + i.to(torch.uint8) + i.to(torch.int8) * j ** j.clamp(max=3) + i.bool(),
        "sums": lambda i, j: i.cumsum(0) + i.sum(1, keepdim=True) + i.amax() + (i > 0).sum(),
        "one hot": lambda i, j: F.one_hot(j, 9),
    }


def complex_numbers(draw):
    tokens, pairs = draw.size(), draw.size()
    turns = torch.polar(torch.ones(tokens, 1, pairs), draw.floats(tokens, 1, pairs))
    x, z = draw.floats(tokens, 3, 2 * pairs), torch.view_as_complex(draw.floats(tokens, 1, pairs, 2))
    return (x, z), {
        "rope": lambda x, z: torch.view_as_real(torch.view_as_complex(x.unflatten(2, (-1, 2))) * turns).flatten(2),
        "arithmetic": lambda x, z: (z.conj() * z[:1] + 2j) / turns - z.abs(),
        "joined": lambda x, z: torch.cat([z, torch.polar(x[..., :pairs], z.angle())], 1)[torch.tensor([1, 0])],
    }


def views(draw):
    a, b = draw.size(), 2 * draw.size(2, 4)
    x, y, deep = draw.floats(a, b), draw.floats(a, b), draw.floats(2, 3, 2, 2, 3, 2, 2, 2)
    return (x, y, deep), {
        "rank 8": lambda x, y, deep: (
            deep.permute(7, 1, 5, 3, 0, 6, 2, 4) + deep[:, :, :1].movedim(4, 7).sum(-1)[..., None]
        ),
        "reshaped transpose": lambda x, y, _: (x + y).T.reshape(a, b)[1:, ::2] * y.flatten()[1 : b // 2 + 1],
        "joins": lambda x, y, _: torch.stack([torch.cat([-x[:, b // 2 :], x[:, : b // 2]], 1), y.roll(1, 0)], -1),
        "repeats": lambda x, y, _: x.repeat(2, 1, 2).flip(0, 2) + y.repeat_interleave(2, 1),
        "triangles": lambda x, y, _: x.tril(1) + y.triu() + x.diagonal().sum(),
        "padding": lambda x, y, _: F.pad(x[None], (2, -1, 1, 0), value=3.0) + F.pad(y[None], (1, 0, 0, 1), "reflect"),
        "in place": lambda x, y, _: _in_place(x, y),
    }


def reductions(draw):
    x, long = draw.floats(draw.size(), draw.size(), draw.size(17, 40)), draw.floats(2, draw.size(2100, 2400))
    return (x, long), {
        "sums": lambda x, _: x.sum((0, 2)) + x.mean(0)[:, 0] + x.prod(0)[:, 1] + x.amin(),
        "moments": lambda x, _: x.var(1, keepdim=True) + x.std(-1, keepdim=True) + x.norm(dim=0) + x.logsumexp(0),
        "places": lambda x, _: x.round().argmax(-1) + x.min(2).indices + x.argmin() + (x > 2).any(2),
        "softmax": lambda x, _: x.masked_fill(x < -1, -math.inf).softmax(-1) + x.softmax(1) + x.log_softmax(0),
        "scans": lambda x, _: x.cumsum(1) + x.cumprod(0) + x.cummax(2).values,
        "sorts": lambda x, _: x.round().sort(dim=2, descending=True, stable=True).indices + x.topk(1, 1).values,
        "long rows": lambda _, long: long.cumsum(1) + long.abs().sum(1, keepdim=True) / 100 + long.sort().values,
    }


def indexing(draw):
    a, b, c = draw.size(3), draw.size(3), draw.size()
    x, i, j = draw.floats(a, b, c), draw.integers(-a, a, 4), draw.integers(0, min(b, c), a, 2, c)
    return (x, i, j), {
        "apart": lambda x, i, j: x[i[:, None], :, j[0, 0]],
        "together": lambda x, i, j: x[:, j[0], j[1]],
        "embedding": lambda x, i, j: F.embedding(j, x[0]) + x.gather(1, j)[..., None],
        "set": lambda x, i, j: _filled_by_index(x, i) + x.scatter(1, j[:, :1], x * 2),
        "accumulate": lambda x, i, j: x.scatter_add(1, j, x) + x.index_add(0, i % a, x[i]),
        "reduce": lambda x, i, j: x.scatter_reduce(1, j, x.flip(0), "amax", include_self=False),
        "buckets": lambda x, i, j: torch.bucketize(x, torch.linspace(-1, 1, 5)),
    }


def products(draw):
    m, k, n = draw.size(9, 40), 8 * draw.size(2, 5), draw.size(9, 20)
    weight, bias, gate = draw.floats(n, k) / k**0.5, draw.floats(n), draw.floats(n)
    x, y, z = draw.floats(2, m, k), draw.floats(2, k, n), draw.floats(2, m, n)
    return (x, y, z), {
        "fused": lambda x, y, z: z + gate * F.gelu(F.linear(F.layer_norm(x, (k,)) * (1 + x[0, 0]) + 1, weight, bias)),
        "batched": lambda x, y, z: torch.baddbmm(z, x, y, alpha=0.2),
        "small": lambda x, y, z: torch.einsum("bmk,bkn->bnm", x[..., :3], y[:, :3]),
        "norms": lambda x, y, z: F.rms_norm(x, (k,), weight[0]) + F.group_norm(x.mT, 4, weight[1], weight[2]).mT,
    }


def attention(draw):
    queries, keys = draw.size(5, 20), draw.size(21, 40)
    q, k, v = draw.floats(2, 4, queries, 16), draw.floats(2, 2, keys, 16), draw.floats(2, 2, keys, 16)
    mask = draw.floats(2, 1, queries, keys) > 0
    mask[0, 0, 1] = False
    attend, lowest = F.scaled_dot_product_attention, torch.finfo(torch.float32).min
    return (q, k, v, mask), {
        "grouped and causal": lambda q, k, v, _: attend(q, k, v, is_causal=True, enable_gqa=True),
        "a query with no key": lambda q, k, v, mask: attend(q[:, :2], k, v[..., :8], mask),
        "the lowest float": lambda q, k, v, mask: attend(q[:, :2], k, v, ~mask * lowest),
        "wide heads": lambda q, k, v, mask: attend(q[:, :2].repeat(1, 1, 1, 9), k.repeat(1, 1, 1, 9), v, mask),
    }


def convolutions(draw):
    x, bias = draw.floats(2, 8, draw.size(7, 10), draw.size(7, 10)), draw.floats(16)
    w, cube = draw.floats(16, 8, 3, 3) / 8, draw.floats(16, 4, 2, 3, 3) / 8
    statistics = bias, bias.abs() + 1, bias.flip(0), bias / 2

    def block(x):
        y = F.conv2d(x, w, bias, padding=1)
        return (F.batch_norm(F.conv2d(x, w.flip(0), padding=1), *statistics) + y).relu()

    return (x,), {
        "residual block": block,
        "along one axis": lambda x: F.conv1d(x[:, :, 0], w[:, :, 0], bias, stride=2, padding=3, dilation=2),
        "along three": lambda x: F.conv3d(x.unflatten(1, (4, 2)), cube, bias, (2, 1, 2), (1, 0, 1)),
        "transposed": lambda x: F.conv_transpose2d(x, w.transpose(0, 1), bias, 2, 1, (0, 1)),
        "depthwise": lambda x: F.conv2d(x, w[:8, :1], groups=8, padding="same"),
        "computed weights": lambda x: F.conv2d(x, w[:, :4] * x[0, 0, 0, 0], groups=2, stride=2, padding=1),
    }


def resampling(draw):
    x = draw.floats(1, 4, draw.size(6, 9), draw.size(6, 9))
    return (x,), {
        "max": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        "places of the max": lambda x: F.max_pool2d(x, 2, 1, 1, 2, return_indices=True)[1],
        "average": lambda x: F.avg_pool2d(x, 3, 2, 1, True) + F.avg_pool2d(x, 3, 2, 1, True, False),
        "adaptive": lambda x: F.adaptive_avg_pool2d(x, (4, 5)) + F.adaptive_max_pool2d(x, (4, 5)),
        "nearest": lambda x: F.interpolate(F.interpolate(x, scale_factor=2), (7, 11), mode="nearest-exact"),
        "smooth": lambda x: (
            F.interpolate(x, (5, 13), mode="bicubic") + F.interpolate(x, (5, 13), mode="bilinear", antialias=True)
        ),
        "shuffled": lambda x: F.pixel_shuffle(x, 2),
    }


def linear_algebra(draw):
    a, x = draw.floats(2, 3, 3) + 3 * torch.eye(3).flip(0), draw.floats(3, draw.size(5, 12))
    return (a, x), {
        "inverse": lambda a, _: torch.linalg.inv(a),
        "spectrum": lambda _, x: torch.fft.irfft(torch.fft.rfft(x).abs(), x.shape[1]),
    }


FAMILIES = [
    linear_algebra,
    elementwise,
    integers,
    complex_numbers,
    views,
    reductions,
    indexing,
    products,
    attention,
    convolutions,
    resampling,
]
