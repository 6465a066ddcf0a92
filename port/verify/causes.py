"""Tests the usual explanations for a tensor that is wrong, and names the one that fits."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from port.verify import formulas
from port.verify.measure import Distance, distance, error_map
from port.verify.tolerances import Tolerance

F16_MAX = 65504.0

_F16_NORMAL = 2.0**-14
_NEAR_F32_NORMAL = 1e-28
_HEAD_WIDTHS = (128, 64, 32, 16)
_TILES = (4, 8, 16, 32, 64, 128, 256)
_MOST_AXES = 5
_GLANCE = 1024
_ROPE_HEADS = 4096
_SAMPLE = 1 << 16
_QUERIES = 4
_MOST_ATTENDED = 1 << 22  # values of one operand, beyond which trying every order of them takes too long


@dataclass(frozen=True)
class Cause:
    """`kind` is for programs and `text` for people."""

    kind: str
    text: str


OVERRUN = Cause("overrun", "a write past the end of a tensor")
UNKNOWN = Cause("unknown", "no known pattern")


@dataclass(frozen=True, eq=False)
class Mismatch:
    """What is known of a failure: the golden inputs of the call, and what a second run gave, sharpen the answer."""

    got: np.ndarray
    expected: np.ndarray
    tolerance: Tolerance
    inputs: Sequence[np.ndarray] = ()
    again: np.ndarray | None = None
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)  # by name, what the module may add up

    @cached_property
    def distance(self) -> Distance:
        return distance(self.got, self.expected)

    @cached_property
    def wrong(self) -> np.ndarray:
        return error_map(self.got, self.expected, self.distance.rms) > self.tolerance.worst

    def fits(self, got: np.ndarray, expected: np.ndarray) -> bool:
        """Whether a corrected pair passes, and by more than a marginal failure could by luck."""
        glance = distance(got.flat[:_GLANCE], expected.flat[:_GLANCE])  # rejects most guesses without a copy
        if glance.l2 * glance.rms > max(0.2, 10 * self.tolerance.l2) * (glance.rms + self.distance.rms):
            return False
        corrected = distance(got, expected)
        return corrected.within(self.tolerance) and corrected.l2 <= self.distance.l2 / 2


def explain(mismatch: Mismatch) -> Cause:
    """For arrays of the same size. A wrong shape can be explained only by the order of its axes."""
    got, expected = (np.atleast_1d(array).astype(np.float32) for array in (mismatch.got, mismatch.expected))
    if got.size != expected.size:
        return UNKNOWN
    case = replace(mismatch, got=got.reshape(expected.shape), expected=expected)
    tests = _TESTS if got.shape == expected.shape else (_permuted,)
    with np.errstate(all="ignore"):
        return next((cause for test in tests if (cause := test(case))), UNKNOWN)


def _bad_golden(case: Mismatch) -> Cause | None:
    if count := np.count_nonzero(np.isnan(case.expected)):
        return Cause("golden", f"the golden itself has {count} NaN, so record PyTorch on an input that gives none")
    return None


def _race(case: Mismatch) -> Cause | None:
    if case.again is None:
        return None
    again = case.again.astype(np.float32).reshape(case.got.shape)
    changed = np.count_nonzero((again != case.got) & ~(np.isnan(again) & np.isnan(case.got)))
    return Cause("race", f"a race: {changed} values changed when it ran again on the same inputs") if changed else None


def _overflow(case: Mismatch) -> Cause | None:
    saturated = (np.abs(case.got) == F16_MAX) | np.isinf(case.got)
    too_large = any(
        np.abs(array.astype(np.float32)).max(initial=0) > F16_MAX for array in (case.expected, *case.inputs)
    )
    if (saturated & case.wrong).any() or (too_large and np.isnan(case.got).any()):
        return Cause("overflow", f"overflow: the golden reaches {case.distance.peak:.3g}, and f16 ends at 65504")
    return None


def _underflow(case: Mismatch) -> Cause | None:
    rms, flushed = case.distance.rms, np.where(np.abs(case.expected) < _F16_NORMAL, 0, case.expected)
    in_f16 = rms < 10 * _F16_NORMAL and case.got.any()  # zeros alone are as likely unwritten
    if 0 < rms < _NEAR_F32_NORMAL:
        return Cause("underflow", f"underflow: the golden is about {rms:.0e}, and GPUs take steps below 1e-38 for 0")
    if in_f16 and any(case.fits(case.got, rounded) for rounded in (case.expected.astype(np.float16), flushed)):
        return Cause("underflow", f"underflow: the golden is about {rms:.0e}, and f16 loses bits below 6e-05")
    return None


def _unwritten(case: Mismatch) -> Cause | None:
    for blank, value in ((np.isnan(case.got), "NaN"), (case.got == 0, "0")):
        if case.wrong.any() and blank[case.wrong].all() and (value == "NaN" or _is_region(case, blank)):
            where = _box(case.wrong)
            return Cause("unwritten", f"an unwritten region: {np.count_nonzero(blank)} values in {where} are {value}")
    return None


def _is_region(case: Mismatch, blank: np.ndarray) -> bool:
    """Zeros of one sign only are the work of a ReLU or a clamp."""
    lost = case.expected[case.wrong]
    return bool(blank.all() or lost.min() < 0 < lost.max() or case.expected.min() >= 0)


def _permuted(case: Mismatch) -> Cause | None:
    shape = tuple(size for size in case.expected.shape if size > 1) or (1,)
    views = [shape] + [
        (*shape[:-1], shape[-1] // width, width) for width in _head_widths(shape[-1]) if width < shape[-1]
    ]
    for view in (view for view in views if len(view) <= _MOST_AXES):
        for order in itertools.islice(itertools.permutations(range(len(view))), 1, None):
            moved = case.expected.reshape(view).transpose(order)
            if case.fits(case.got.reshape(moved.shape), moved):
                word = "transposed" if len(view) == 2 else "permuted"
                return Cause("permuted", f"{word} axes: the golden {list(view)} with its axes in order {list(order)}")
    return None


def _scale(case: Mismatch) -> Cause | None:
    golden = case.expected.astype(np.float64)
    scale = float(np.vdot(case.got, golden) / np.vdot(golden, golden))
    if case.fits(case.got / np.float32(scale), case.expected):
        return Cause("scale", f"a constant scale: every value is {scale:.6g} times the golden")
    return None


def _offset(case: Mismatch) -> Cause | None:
    offset = float(np.mean(case.got - case.expected, dtype=np.float64))
    if case.fits(case.got - np.float32(offset), case.expected):
        return Cause("offset", f"a constant offset: every value is off by {offset:+.5g}")
    return None


def _shifted(case: Mismatch) -> Cause | None:
    for axis in (axis for axis, size in enumerate(case.got.shape) if size > 2):
        got, expected = np.moveaxis(case.got, axis, 0), np.moveaxis(case.expected, axis, 0)
        for pair, way in (((got[1:], expected[:-1]), "late"), ((got[:-1], expected[1:]), "early")):
            if case.fits(*pair) and not case.fits(got[1:-1], expected[1:-1]):
                return Cause("shifted", f"rows shifted by one: along axis {axis} every value comes one place {way}")
    return None


def _rope(case: Mismatch) -> Cause | None:
    for width in _head_widths(case.got.shape[-1]):
        got, expected = (x.reshape(-1, width)[-_ROPE_HEADS:] for x in (case.got, case.expected))
        layouts = {"interleaved": np.s_[0::2, 1::2], "split": np.s_[: width // 2, width // 2 :]}
        for (right, golden), (used, ours) in itertools.permutations(layouts.items()):
            if any(case.fits(got, guess) for guess in _paired_otherwise(case, expected, golden, ours)):
                return Cause("rope", f"{used} RoPE where the golden's is {right}, in heads of {width}")
    return None


def _paired_otherwise(
    case: Mismatch, expected: np.ndarray, golden: tuple[slice, ...], ours: tuple[slice, ...]
) -> Iterator[np.ndarray]:
    """The golden's pairs moved to our places; then our pairs of each input, turned by the golden's angles."""

    def pairs(x: np.ndarray, layout: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(x[:, layout[0]] + 1j * x[:, layout[1]])

    def placed(z: np.ndarray) -> np.ndarray:
        out = np.empty_like(expected)
        out[:, ours[0]], out[:, ours[1]] = z.real, z.imag
        return out

    yield placed(pairs(expected, golden))
    for whole in (whole for whole in case.inputs if whole.size == case.expected.size):
        x = whole.reshape(-1, expected.shape[1])[-_ROPE_HEADS:].astype(np.float32)
        yield placed(pairs(x, ours) * np.exp(1j * np.angle(pairs(expected, golden) * pairs(x, golden).conj())))


def _confined(case: Mismatch) -> Cause | None:
    """The wrong values all lie in one channel, one head, the last tile or one row, and the rest pass."""
    if not case.wrong.any():
        return None
    for cause, axis, start, stop in _suspect_ranges(case):
        mended = case.got.copy()
        np.moveaxis(mended, axis, 0)[start:stop] = np.moveaxis(case.expected, axis, 0)[start:stop]
        if stop - start < case.got.shape[axis] and case.fits(mended, case.expected):
            return cause
    return None


def _suspect_ranges(case: Mismatch) -> Iterator[tuple[Cause, int, int, int]]:
    shape, spans = case.got.shape, _spans(case.wrong)
    last = len(shape) - 1
    if np.count_nonzero(case.wrong) == 1:
        yield Cause("element", f"one value wrong, at {list(case.distance.index)}"), last, *spans[last]
    for axis, ((start, stop), size) in enumerate(zip(spans, shape, strict=True)):
        tile = next((tile for tile in reversed(_TILES) if 0 < size - size % tile == start), None)
        if tile and stop == size:
            text = f"only the last partial tile wrong: {start}:{size} of axis {axis}, past the last multiple of {tile}"
            yield Cause("partial-tile", text), axis, start, stop
    start, stop = spans[last]
    if stop - start == 1:
        yield Cause("channel", f"one channel wrong: {start} of the last axis"), last, start, stop
    in_heads = sum(size > 1 for size in shape) > 2 and shape[last] in _HEAD_WIDTHS  # the last axis is one head already
    for width in () if in_heads else reversed(_head_widths(shape[last])):
        if (head := start // width) == (stop - 1) // width and stop - start > width // 2:
            yield Cause("head", f"one head wrong: head {head} of width {width}"), last, head * width, (head + 1) * width
    for axis, (start, stop) in enumerate(spans[:last]):
        if stop - start == 1:
            kind = "head" if axis == last - 1 and np.prod(shape[:axis]) > 1 else "channel" if last - axis > 2 else "row"
            yield Cause(kind, f"one {kind} wrong: {start} of axis {axis}"), axis, start, stop


def _bias(case: Mismatch) -> Cause | None:
    difference = case.got - case.expected
    for axis in reversed(range(difference.ndim)):
        others = tuple(other for other in range(difference.ndim) if other != axis)
        bias = difference.mean(others, np.float64, keepdims=True).astype(np.float32)
        if difference.size >= 2 * bias.size and case.fits(case.got - bias, case.expected):
            return Cause("bias", f"a missing or wrong bias: the error depends only on the place along axis {axis}")
    return None


def _residual(case: Mismatch) -> Cause | None:
    """One term has a wrong factor, or was taken for another."""
    terms = {name: whole.reshape(-1) for name, whole in case.terms.items() if whole.size == case.got.size}
    got, expected = case.got.reshape(-1), case.expected.reshape(-1)
    some = slice(None, None, got.size // _SAMPLE + 1)
    for names in itertools.chain(itertools.combinations(terms, 1), itertools.combinations(terms, 2)):
        basis, error = np.stack([terms[name][some] for name in names], 1).astype(np.float64), got[some] - expected[some]
        if len(error) < 4 * len(names) or not (np.isfinite(basis).all() and np.isfinite(error).all()):
            continue
        excess = np.linalg.lstsq(basis, error, rcond=None)[0].astype(np.float32)
        parts = list(zip(excess, names, strict=True))
        if case.fits(got[some] - basis @ excess, expected[some]) and case.fits(
            got - sum(factor * terms[name] for factor, name in parts), expected
        ):
            sum_text = " and ".join(f"{factor:+.3g} times {name}" for factor, name in parts)
            return Cause("residual", f"a wrong residual or scale: the error is {sum_text}")
    return None


def _activation(case: Mismatch) -> Cause | None:
    some = slice(None, None, case.got.size // _SAMPLE + 1)
    for whole in (whole for whole in case.inputs if whole.size == case.got.size):
        guesses = formulas.activations(whole.flat[some].astype(np.float64))
        if names := _recognised(case, guesses, case.got.flat[some], case.expected.flat[some]):
            return Cause("activation", f"{names[0]} where the golden has {names[1]}")
    return None


def _attention(case: Mismatch) -> Cause | None:
    terms = [term for term in case.terms.values() if term.size <= _MOST_ATTENDED]
    first: Any = (*(0,) * (case.got.ndim - 2), slice(_QUERIES))
    for q, k, v in formulas.attention_operands(terms, case.got.shape):
        if names := _recognised(case, formulas.attentions(q[:_QUERIES], k, v), case.got[first], case.expected[first]):
            return Cause("attention", f"attention with {names[0]}, where the golden has {names[1]}")
    return None


def _recognised(case: Mismatch, guesses: Mapping[str, np.ndarray], *sides: np.ndarray) -> list[str] | None:
    """The nearest guess for each side, if they differ and both fit."""
    errors = [
        {name: np.nan_to_num(np.abs(guess - side).sum(), nan=np.inf) for name, guess in guesses.items()}
        for side in sides
    ]
    names = [min(error, key=error.__getitem__) for error in errors if error]
    fit = len(set(names)) > 1 and all(case.fits(guesses[name], side) for name, side in zip(names, sides, strict=True))
    return names if fit else None


def _head_widths(channels: int) -> list[int]:
    return [width for width in _HEAD_WIDTHS if channels % width == 0]


def _spans(mask: np.ndarray) -> list[tuple[int, int]]:
    """Along each axis, the range that holds all of a mask."""
    hits = (np.flatnonzero(np.moveaxis(mask, axis, 0).reshape(size, -1).any(1)) for axis, size in enumerate(mask.shape))
    return [(int(hit[0]), int(hit[-1]) + 1) for hit in hits]


def _box(mask: np.ndarray) -> str:
    return "[" + ", ".join(f"{start}:{stop}" for start, stop in _spans(mask)) + "]"


_TESTS: tuple[Callable[[Mismatch], Cause | None], ...] = (
    *(_bad_golden, _race, _overflow, _underflow, _activation, _unwritten),
    *(_scale, _offset, _permuted, _shifted, _rope),
    *(_confined, _bias, _residual, _attention),
)
