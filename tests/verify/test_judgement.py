import numpy as np
import pytest
import torch
from torch.nn import functional

from port.verify.causes import Mismatch, explain
from port.verify.measure import distance
from port.verify.tolerances import earned, nominal

TOLERANCE = nominal("f16")
RNG = np.random.default_rng(0)
X = RNG.standard_normal((70, 256)).astype(np.float32)
ANGLES = RNG.uniform(0, 6, (70, 2, 64))


def rope(first, second):
    heads = X.reshape(70, 2, 128)
    turned = (heads[..., first] + 1j * heads[..., second]) * np.exp(1j * ANGLES)
    out = np.empty_like(heads)
    out[..., first], out[..., second] = turned.real, turned.imag
    return out.reshape(X.shape)


GOLDEN = rope(np.s_[0::2], np.s_[1::2])


def changed(where, value):
    out = GOLDEN.copy()
    out[where] = value if np.isscalar(value) else value[where]
    return out


FAULTS = [
    ("permuted", GOLDEN.T),
    ("permuted", GOLDEN.T.reshape(GOLDEN.shape)),
    ("permuted", GOLDEN.reshape(70, 2, 128).transpose(1, 0, 2).reshape(GOLDEN.shape)),
    ("scale", 1.01 * GOLDEN),
    ("scale", -GOLDEN),
    ("offset", GOLDEN + 0.02),
    ("bias", GOLDEN - 0.1 * X[0]),
    ("shifted", np.roll(GOLDEN, 1, axis=0)),
    ("shifted", np.concatenate([GOLDEN[1:], 0 * X[:1]])),
    ("partial-tile", changed(np.s_[64:], X)),
    ("head", changed(np.s_[:, 128:], X)),
    ("channel", changed(np.s_[:, 37], X)),
    ("row", changed(np.s_[11], X)),
    ("element", changed(np.s_[3, 4], 9.0)),
    ("rope", rope(np.s_[:64], np.s_[64:])),
    ("rope", GOLDEN.reshape(70, 2, 64, 2).swapaxes(2, 3).reshape(GOLDEN.shape)),
    ("overflow", changed(np.s_[5, 6], np.inf)),
    ("unwritten", changed(np.s_[20:30], np.nan)),
    ("unwritten", changed(np.s_[20:30, :100], 0.0)),
    ("unknown", GOLDEN + 0.1 * X),
    ("unknown", np.maximum(GOLDEN, 0)),
]


@pytest.mark.parametrize(("kind", "got"), FAULTS, ids=[kind for kind, _ in FAULTS])
def test_each_fault_fails_and_is_named_through_f16_rounding(kind, got):
    got = got.astype(np.float16)
    assert got.shape != GOLDEN.shape or not distance(got, GOLDEN).within(TOLERANCE)
    assert explain(Mismatch(got, GOLDEN, TOLERANCE, inputs=[X])).kind == kind


@pytest.mark.parametrize(
    ("ours", "text"),
    [
        (functional.silu, "SiLU"),
        (functional.relu, "ReLU"),
        (lambda x: x, "no activation"),
        (lambda x: functional.gelu(x, approximate="tanh"), "GELU's tanh approximation"),
    ],
)
def test_another_activation_is_named(ours, text):
    got, golden = (function(torch.tensor(X)).numpy() for function in (ours, functional.gelu))
    assert explain(Mismatch(got, golden, nominal("f32"), inputs=[X])).text == f"{text} where the golden has GELU"


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"scale": 1.0}, "heads of 64, the scale 1 and a causal mask"),
        ({"is_causal": False}, "heads of 64, the scale 1/sqrt(64) and no mask"),
        ({"width": 32}, "heads of 32, the scale 1/sqrt(32) and a causal mask"),
    ],
)
def test_another_attention_is_named(changes, text):
    terms = dict(zip("xkvq", np.random.default_rng(1).standard_normal((4, 2, 9, 128), np.float32), strict=True))

    def attend(width=64, is_causal=True, scale=None):
        q, k, v = (torch.tensor(terms[name]).reshape(2, 9, -1, width).transpose(1, 2) for name in "qkv")
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale)
        return mixed.transpose(1, 2).flatten(2).numpy()

    cause = explain(Mismatch(attend(**changes).astype(np.float16), attend(), TOLERANCE, terms=terms))
    assert (
        cause.text == f"attention with {text}, where the golden has heads of 64, the scale 1/sqrt(64) and a causal mask"
    )
    assert explain(Mismatch(terms["x"] ** 2, attend(), TOLERANCE, terms=terms)).kind == "unknown"


@pytest.mark.parametrize("size", [1e-6, 1e-31])
def test_values_that_are_too_small_for_their_type_underflow(size):
    assert explain(Mismatch((size * X).astype(np.float16), size * X, TOLERANCE)).kind == "underflow"
    assert explain(Mismatch(2e-6 * X, 1e-6 * X, TOLERANCE)).kind == "scale"


def test_nan_in_the_golden_is_not_blamed_on_the_kernel():
    assert explain(Mismatch(changed(3, np.nan), changed(3, np.nan), TOLERANCE)).kind == "golden"


def test_a_result_that_changes_from_run_to_run_is_a_race():
    assert explain(Mismatch(changed(3, X), GOLDEN, TOLERANCE, again=changed(4, X))).kind == "race"
    assert explain(Mismatch(changed(3, X), GOLDEN, TOLERANCE, again=changed(3, X))).kind == "row"


def test_one_bad_value_among_millions_fails_though_the_l2_error_is_small():
    golden = RNG.standard_normal((2000, 1000), np.float32)
    got = golden.copy()
    got[1999, 7] += 0.5
    found = distance(got, golden)
    assert found.l2 == pytest.approx(0.5 / np.linalg.norm(golden), rel=1e-3)
    assert found.l2 < TOLERANCE.l2
    assert not found.within(TOLERANCE)
    assert found.index == (1999, 7)


@pytest.mark.parametrize(
    ("got", "golden", "passes"),
    [
        ([1, np.nan], [1, 2], False),
        ([1, np.nan], [1, np.nan], False),
        ([1, np.inf], [1, -np.inf], False),
        ([1, -np.inf], [1, -np.inf], True),
        ([2, -np.inf], [1, -np.inf], False),
        ([0, 0], [0, 0], True),
        ([0, 1e-9], [0, 0], False),
    ],
)
def test_odd_values(got, golden, passes):
    assert distance(np.float32(got), np.float32(golden)).within(TOLERANCE) == passes


def test_a_limit_is_looser_than_nominal_only_when_the_noise_demands_it():
    tolerances = [earned((noise, noise), "f16", "isolated").l2 for noise in (0, 4e-4, 1e-3, 4e-3)]
    assert tolerances == pytest.approx([1e-3, 1.6e-3, 3e-3, 8e-3])
