import contextlib
from unittest import mock

import numpy as np
import torch

from port.gpu import Device


def normal(*shape, seed=0, scale=1.0, dtype=np.float16):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def exact(array):
    return None if array is None else torch.from_numpy(array.astype(np.float64))


def error(tensor, expected):
    """Relative L2 error; NaN, which no comparison accepts, if any element is."""
    got, expected = tensor.numpy().astype(np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def upload(device, *arrays):
    return [None if array is None else device.upload(array) for array in arrays]


@contextlib.contextmanager
def submitted():
    """Collects every `Dispatch` that any device is given."""
    dispatches, submit = [], Device.submit

    def spy(device, dispatch):
        dispatches.append(dispatch)
        submit(device, dispatch)

    with mock.patch.object(Device, "submit", spy):
        yield dispatches


@contextlib.contextmanager
def running(tile, kernel=""):
    """Fails unless the block runs this tile and no other. With None, the op chooses."""
    with submitted() as dispatches:
        yield
    tiled = [each for each in dispatches if "tile" in each.defines]
    assert tile is None or {each.defines["tile"] for each in tiled} == {tile}
    assert all(each.kernel.startswith(kernel) for each in tiled)


def trained_like(queries, keys):
    """Two heads with logits up to 32 in log2 units, three sink keys for every query, and an offset in all keys."""
    q, k, v = normal(queries, 2, 128, scale=5), normal(keys, 2, 128, seed=1), normal(keys, 2, 128, seed=2)
    q[..., 0] += 15
    k[[0, 1, keys // 2], :, 0] += 9
    return q, k + normal(2, 128, seed=3, scale=4), v
