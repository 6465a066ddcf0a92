"""A port whose tensors are ordered otherwise than PyTorch's."""

import numpy as np
import pytest
import torch
from torch import nn

import port
from port.errors import InputError

X = np.random.default_rng(0).standard_normal((1, 6, 4, 5), np.float32)
LAST = X[0].transpose(1, 2, 0)


@pytest.fixture(scope="module")
def conv(tmp_path_factory):
    """A recording of a 1×1 convolution, and the same on channels that come last."""
    torch.manual_seed(0)
    model, folder = nn.Conv2d(6, 3, 1, bias=False).eval(), tmp_path_factory.mktemp("conv") / "dump"
    with port.record(model, folder):
        model(torch.tensor(X))
    return folder, lambda x: x @ model.weight.detach().numpy()[:, :, 0, 0].T


def judged(folder, run, x, layout):
    replay = port.Replay(folder, "f32")
    replay.watch("(root)", run, layout=layout)(x)
    return replay


@pytest.mark.parametrize("layout", ["channels_last", (0, 2, 3, 1), (0, -2, -1, 1), lambda x: x[0].transpose(1, 2, 0)])
def test_channels_last(conv, layout):
    folder, run = conv
    assert judged(folder, run, LAST, layout).passed
    assert not judged(folder, run, LAST, None).passed
    assert "wrong: 1 of axis 1" in str(judged(folder, lambda x: run(x) * [1, 2, 1], LAST, layout))


def test_only_the_output_differs(conv):
    folder, run = conv
    assert judged(folder, lambda x: run(x.transpose(1, 2, 0)), X[0], {"out": "channels_last"}).passed
    assert "`layout=`" in str(judged(folder, lambda x: run(x.transpose(1, 2, 0)), X[0], None))


@pytest.mark.parametrize(
    "layout", ["nhwc", (1, 2, 0), (0, 1, 1, 2), (0, 1, 2, -5), {"in.1": "channels_last"}, lambda x: 2 * x]
)
def test_a_layout_that_does_not_fit_is_refused(conv, layout):
    with pytest.raises(InputError, match="The layout"):
        port.Replay(conv[0]).watch("(root)", abs, layout=layout)
