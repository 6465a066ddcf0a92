import numpy as np
import pytest
import torch

from port.gpu import Hardware
from port.ops.attention import attention
from port.ops.attention_tiles import MatrixAttentionTile, PortableAttentionTile, RowAttentionTile
from tests.ops.helpers import error, exact, normal, running, submitted, trained_like, upload

pytestmark = pytest.mark.kernels


def expected(q, k, v, bias=None, scale=None):
    scores = torch.einsum("ihd,jhd->hij", exact(q), exact(k)) * (scale or q.shape[-1] ** -0.5)
    return torch.einsum("hij,jhd->ihd", (scores if bias is None else scores + exact(bias)).softmax(-1), exact(v))


def check(device, q, k, v, bias=None, scale=None, **options):
    Q, K, V, B = upload(device, q, k, v, bias)
    with running(options.get("tile")):
        got = attention(Q, K, V, bias=B, scale=scale, dtype="f32", **options)
    # The matrix units take the probabilities in f16.
    assert error(got, expected(q, k, v, bias, scale)) < (4e-4 if device.matrix else 5e-6)


def qkv(queries, keys, heads=2, width=16):
    return (
        normal(queries, heads, width, scale=2),
        normal(keys, heads, width, seed=1),
        normal(keys, heads, width, seed=2),
    )


@pytest.mark.parametrize("width", [16, 22, 40, 128])
def test_head_widths(device, width):
    check(device, *qkv(37, 75, width=width))


@pytest.mark.parametrize("seed", range(6))
def test_random_lengths(device, seed):
    queries, keys, heads = map(int, np.random.default_rng(seed).integers(1, [90, 150, 5]))
    check(device, *qkv(queries, keys, heads))


def test_one_key(device):
    check(device, *qkv(3, 1))


def test_bias_and_scale(device):
    bias = normal(2, 21, 70, scale=3, dtype=np.float32)
    bias[:, :, :40] = -np.inf
    check(device, *qkv(21, 70), bias, 1.0)


@pytest.mark.parametrize("splits", [1, 3])
def test_last_key_stands_for_many(device, splits):
    q, k, v = qkv(20, 96)
    got = attention(*upload(device, q, k, v), last_key_count=41, dtype="f32", splits=splits)
    repeated = [np.concatenate([a, *[a[-1:]] * 40]) for a in (k, v)]
    assert error(got, expected(q, *repeated)) < 4e-4


def with_logits(logits, queries=20):
    """Operands whose scaled scores are `logits` for even queries and their negatives for odd ones."""
    q, k = np.zeros((queries, 1, 16), np.float16), np.zeros((len(logits), 1, 16), np.float16)
    q[:, 0, 0], k[:, 0, 0] = np.resize([4, -4], queries), logits
    return q, k, normal(len(logits), 1, 16)


def test_large_logits_with_the_largest_last(device):
    check(device, *with_logits(np.linspace(-60, 60, 300)))


def test_maximum_that_jumps(device):
    check(device, *with_logits(np.repeat([-200, 0, 3, 9, 12, 150, 151], 33)))


def test_sharp_scores_with_sinks(device):
    check(device, *trained_like(37, 203))


def test_sharp_scores_where_subgroups_own_rows(matrix_device):
    """The last of two splits ends in a partial step, and some keys raise the maximum far past the reference."""
    q, k, v = trained_like(37, 203)
    k[[70, 190]] *= 3
    check(matrix_device, q, k, v, tile=RowAttentionTile(4, matrix_device.matrix.m, 16), splits=2)


def test_queries_past_the_last_whole_round_split_their_keys(matrix_device, monkeypatch):
    monkeypatch.setattr(Hardware, "assumed_units", 8)
    tile = RowAttentionTile(4, matrix_device.matrix.m, 16)
    with submitted() as dispatches:
        check(matrix_device, *qkv(4 * tile.queries + 5, 1500, width=128), tile=tile)
    assert [each.grid for each in dispatches if "tile" in each.defines] == [(4, 2, 1), (1, 2, 4)]


def test_short_runs_summed_in_f16(portable_device):
    """Values so large that a long sum of them would overflow."""
    q, k, v = qkv(37, 300, width=128)
    q, v, tile = q / 8, np.abs(v) * 1000, PortableAttentionTile(32, 32, 8, value_word="f16")
    with running(tile):
        got = attention(*upload(portable_device, q, k, v), dtype="f32", tile=tile)
    assert error(got, expected(q, k, v)) < 4e-4


def test_padding_stays_out_of_the_softmax(device):
    check(device, *with_logits(np.linspace(-30, -25, 45), queries=1))


def test_more_keys_than_one_invocation_may_loop_over(device):
    check(device, *qkv(4, 30_000, heads=1, width=16 if device.matrix else 128))


def test_split_by_binding_limit_and_work(device, limit):
    limit(device, binding_bytes=40_000, work=2e6)
    check(device, *qkv(150, 1500))


def test_a_subgroup_that_has_its_rows_to_itself(matrix_device):
    tile = MatrixAttentionTile(2, 1, matrix_device.matrix.m, matrix_device.matrix.k)
    check(matrix_device, *with_logits(np.linspace(-60, 60, 70)), tile=tile)


def test_two_copies_of_the_slices(portable_device):
    tile = PortableAttentionTile(128, 64, 16)
    assert tile.copies(portable_device, 40) == 2
    q, k, v = qkv(140, 150, width=40)
    check(portable_device, q, k * np.linspace(1, 12, 150, dtype=np.float16)[:, None, None], v, tile=tile)


def test_tiles_like_a_gpus(device):
    """Subgroups share rows, several fragments deep, and the maximum keeps growing."""
    unit = device.matrix
    tile = MatrixAttentionTile(2, 2, 2 * unit.m, 2 * unit.n) if unit else PortableAttentionTile(16, 64, 8)
    assert tile.fits(device, 24)
    q, k, v = qkv(45, 150, width=24)
    check(device, q, k * np.linspace(1, 12, 150, dtype=np.float16)[:, None, None], v, tile=tile)
