import numpy as np
import pytest
import torch
from transformers import Mamba2Config, MambaConfig
from transformers.models.mamba import modeling_mamba
from transformers.models.mamba2 import modeling_mamba2

from port.models.mamba import reference as reference
from port.models.mamba.config import SsmConfig
from port.models.mamba.mixers import Mamba1Mixer, Mamba2Mixer
from port.nn.loader import Loader
from port.numerics import Numerics
from port.ops.ssm_mixer import gated
from port.ops.ssm_views import View
from tests.ops.helpers import error, exact, normal, upload
from tests.reference.test_ssm import seeded

X = normal(3, 11, 16, dtype=np.float32)


def loader(device, module, dtype="f32"):
    weights = {name: value.float().numpy() for name, value in module.state_dict().items()}
    return Loader(device, weights, Numerics.of(dtype))


def mamba1(device, **options):
    config = MambaConfig(hidden_size=16, state_size=8, time_step_rank=3, num_hidden_layers=1, **options)
    theirs = seeded(modeling_mamba.MambaMixer(config, 0))
    return theirs, Mamba1Mixer(loader(device, theirs))


def mamba2(device, **options):
    sizes = {"hidden_size": 16, "state_size": 8, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4}
    theirs = seeded(modeling_mamba2.Mamba2Mixer(Mamba2Config(num_hidden_layers=1, **sizes, **options), 0))
    return theirs, Mamba2Mixer(loader(device, theirs), groups=1)


@pytest.mark.parametrize("options", [{}, {"use_bias": True, "use_conv_bias": False, "conv_kernel": 1}])
@pytest.mark.parametrize("pair", [mamba1, mamba2])
def test_mixer_matches_transformers_at_once_and_in_pieces(device, pair, options):
    theirs, ours = pair(device, **options)
    expected = theirs(torch.from_numpy(X)).numpy()
    np.testing.assert_allclose(ours(device.upload(X), ours.initial_state(3)).numpy(), expected, rtol=2e-5, atol=2e-5)

    state = ours.initial_state(3)
    pieces = [ours(device.upload(piece), state).numpy() for piece in np.split(X, [1, 3], axis=1)]
    np.testing.assert_allclose(np.concatenate(pieces, axis=1), expected, rtol=2e-5, atol=2e-5)


def grouped_pair(device, dtype="f32"):
    theirs = seeded(reference.Mamba2Mixer(16, SsmConfig(state=8, groups=2, head_dim=8, conv=4, expand=2))).double()
    return theirs, Mamba2Mixer(loader(device, theirs, dtype), groups=2)


@pytest.mark.parametrize("binding_bytes", [1 << 27, 2048])
def test_token_major_groups_match_the_reference_whatever_can_be_bound(portable_device, limit, binding_bytes):
    theirs, ours = grouped_pair(portable_device)
    expected, after = theirs(exact(X), theirs.initial_state(3))
    state = ours.initial_state(3)
    limit(portable_device, binding_bytes=binding_bytes)
    out = ours(portable_device.upload(X.transpose(1, 0, 2)), state, token_major=True)
    assert error(out, expected.transpose(0, 1)) < 2e-6
    assert error(state.conv, after.conv) < 2e-6
    assert error(state.scan, after.scan) < 2e-6


def test_state_moves_only_when_committed(device):
    theirs, ours = grouped_pair(device, "f16")
    x, state = device.upload(X.astype(np.float16)), ours.initial_state(3)
    trial = ours(x, state, commit=False).numpy()
    assert not state.conv.numpy().any()
    assert not state.scan.numpy().any()
    np.testing.assert_array_equal(ours(x, state).numpy(), trial)
    expected, _ = theirs(exact(np.concatenate([X, X], axis=1)), theirs.initial_state(3))
    assert error(ours(x, state), expected[:, 11:]) < 2e-3


def test_gated_norm_normalises_each_group_alone(device):
    y = np.repeat(np.float32([1, 100]), 16).reshape(1, 1, 32)
    y, gate, skip, weight = upload(device, y, np.full_like(y, 20), np.zeros_like(y), np.ones_like(y))
    out = gated(y, View.of(y), View.of(gate), skip, "f32", weight, groups=2)
    np.testing.assert_allclose(out.numpy(), 1, rtol=1e-6)
