import numpy as np
import torch
from torch import nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_close(got, expected, tolerance=1e-5, name=""):
    """Floats within `tolerance` of their own size plus the tensor's. All else exactly, and in PyTorch's type."""
    got, expected = got.numpy(), expected.detach().resolve_conj().numpy()
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
    if expected.dtype.kind in "fc":
        size = np.abs(expected[np.isfinite(expected)]).mean()
        np.testing.assert_allclose(got, expected, tolerance, tolerance * size, err_msg=name)
    else:
        np.testing.assert_array_equal(got, expected, name)


class Block(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(50, 32)
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, ids, scale=1.0):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return {"hidden": x * scale, "pair": (ids > 3, None)}


def ids(seed=0):
    return torch.randint(0, 50, (2, 6), generator=torch.Generator().manual_seed(seed))
