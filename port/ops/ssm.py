"""The selective scan of Mamba-1 and Mamba-2."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from port.gpu import Dispatch, Tensor
from port.ops.split import ceil_div, part
from port.ops.ssm_matrix import MatrixScanTile, matrix_scan, matrix_scan_tile
from port.ops.ssm_tiles import Lowering, ScanTile, choose_lowering, scan_tile
from port.ops.ssm_views import View, view_params, view_pieces

_FLOPS = 5  # for each element of the state at each token: a product and two multiply-adds
_LOOPS_A_TOKEN = 8  # more than any of the kernels takes


def selective_scan(
    x: View,
    dt: View,
    a: Tensor,
    b: View,
    c: View,
    initial: Tensor,
    indices: Sequence[int] | None = None,
    *,
    dt_bias: Tensor | None = None,
    lowering: Lowering | None = None,
    tile: ScanTile | MatrixScanTile | None = None,
) -> tuple[View, Tensor]:
    """state ← state·exp(δA) + B·(xδ) and y = state·C, with δ = softplus(dt + dt_bias). Returns y and the last states.

    x, y: [sequences, tokens, heads · width]; dt: [sequences, tokens, heads]; b, c: [sequences, tokens, groups, states].
    a: [heads, states] (Mamba-1) or [heads, 1] (Mamba-2). initial: [rows, heads, width, states], of which sequence s
    starts from row indices[s], or row s; it is not written. All are f32. y is dense, and in x's order in memory.

    The op chooses a `lowering`. "recurrent" keeps the state in registers from the first token to the last. "chunked"
    carries it across chunks and then scans them in parallel, for long sequences too few to fill the GPU. "matrix" runs
    Mamba-2 on the matrix units. For Mamba-2 the first two divide by a short run's decay (layers/ssm/steps.wgsl), so the
    states and y must stay below about 1e20.
    """
    _check(x, dt, a, b, c, initial, indices, dt_bias)
    device, sequences, scan = a.device, x.shape[0], _plan(x, a, dt_bias, b, initial, lowering, tile)

    views = {"x": x, "dt": dt, "b": b, "c": c, "y": x.empty_like()}
    rows, spans = view_pieces(list(views.values()), scan.most_tokens(), scan.fits)
    state, picks = initial, None if indices is None else device.upload(np.array(indices, np.uint32))
    for span in spans:
        last = device.empty((sequences, *initial.shape[1:]), "f32")
        for some in rows:
            piece = {name: view.cut(some, span) for name, view in views.items()}
            scan(piece, state[some] if picks is None else state, part(picks, some), last[some])
        state, picks = last, None
    return views["y"], state


def _plan(
    x: View,
    a: Tensor,
    dt_bias: Tensor | None,
    b: View,
    initial: Tensor,
    lowering: Lowering | None,
    given: ScanTile | MatrixScanTile | None,
) -> "_Scan":
    """A tile that is given runs, or else the call is refused."""
    device, (sequences, tokens, channels), (groups, states) = a.device, x.shape, b.shape[2:]
    mamba2 = a.shape[1] == 1
    tile = (
        given if isinstance(given, ScanTile) else scan_tile(device, channels // (len(a) if mamba2 else groups), states)
    )
    matrix_tile = given if isinstance(given, MatrixScanTile) else None
    if given is None and mamba2:
        matrix_tile = matrix_scan_tile(device, states)
    if lowering is None:
        filled = matrix_tile and tokens >= matrix_tile.chunk and channels // len(a) >= matrix_tile.width
        on_matrix = isinstance(given, MatrixScanTile) or (filled and not device.hardware.is_cpu)
        lowering = "matrix" if on_matrix else choose_lowering(device, tile, tokens, sequences * channels * states)
    if given and isinstance(given, MatrixScanTile) != (lowering == "matrix"):
        raise ValueError(f"selective_scan: {given} is no tile of the {lowering} lowering.")
    if lowering == "matrix" and not (mamba2 and matrix_tile and matrix_tile.fits(device, states)):
        raise ValueError("selective_scan: the matrix lowering needs Mamba-2, square matrix units and fewer states.")
    return _Scan(a, dt_bias, initial.shape[1:], groups, tile, lowering, matrix_tile if lowering == "matrix" else None)


def _check(
    x: View, dt: View, a: Tensor, b: View, c: View, initial: Tensor, indices: Sequence[int] | None, bias: Tensor | None
) -> None:
    if len(initial.shape) != 4 or any(t is not None and t.dtype != "f32" for t in (a, initial, bias)):
        raise ValueError(f"selective_scan: {a}, {bias} and {initial} must be f32, and the last of rank 4.")
    (rows, heads, width, states), size, groups = initial.shape, x.shape[:2], b.shape[2]
    if (
        (x.shape, dt.shape) != ((*size, heads * width), (*size, heads))
        or not b.shape == c.shape == (*size, groups, states)
        or a.shape not in ((heads, 1), (heads, states))
        or (bias is not None and bias.shape != (heads,))
        or heads % groups
    ):
        shapes = f"x {x.shape}, dt {dt.shape}, a {a.shape}, b {b.shape}, c {c.shape} and the bias {bias}"
        raise ValueError(f"selective_scan: {shapes} do not suit the states {initial}.")
    picks = range(rows) if indices is None else indices
    if len(picks) != size[0] or not 0 <= min(picks) <= max(picks) < rows:
        raise ValueError(f"selective_scan: each of {size[0]} sequences needs one of the {rows} states, not {picks}.")


@dataclass(frozen=True)
class _Scan:
    """What the pieces of one scan share. A part is a head or, with a decay for each state, a group."""

    a: Tensor
    dt_bias: Tensor | None
    state_shape: tuple[int, ...]  # heads, width, states
    groups: int
    tile: ScanTile
    lowering: Lowering
    matrix_tile: MatrixScanTile | None

    @property
    def per_state(self) -> bool:
        return self.a.shape[1] > 1

    @property
    def parts(self) -> int:
        return self.groups if self.per_state else len(self.a)

    def most_tokens(self) -> int:
        limits = self.a.device.limits
        return limits.loop_iterations // _LOOPS_A_TOKEN if limits.loop_iterations else limits.workgroups * self.tile.run

    def fits(self, sequences: int, tokens: int) -> bool:
        """Whether a piece of this size keeps the scratch tensors and the work within the device's limits."""
        limits, (heads, width, states) = self.a.device.limits, self.state_shape
        size = sequences * heads * width * states
        scratch = max(4 * size * self._chunks(tokens), 0 if self.per_state else 16 * sequences * tokens * heads)
        if self.matrix_tile:
            scratch = self.matrix_tile.scratch_bytes(sequences, tokens, heads, self.groups, states)
        return scratch <= limits.binding_bytes and _FLOPS * size * tokens <= limits.work

    def __call__(self, views: dict[str, View], initial: Tensor, indices: Tensor | None, last: Tensor) -> None:
        ends = {"initial": initial, "indices": indices, "last": last}
        if self.matrix_tile:
            matrix_scan(self.matrix_tile, views, self.a, self.dt_bias, ends)
            return
        delta, factors = self._steps(views["dt"])
        steps = {"delta": delta, "factors": factors}
        if self.lowering == "recurrent":
            self._recur(views, steps | ends)
            return
        sequences, tokens, _ = delta.shape
        states = last.device.empty((sequences, self._chunks(tokens), *self.state_shape), "f32")
        self._recur({"x": views["x"], "b": views["b"]}, {**steps, "last": states})
        self._carry(delta, ends | {"states": states})
        self._recur(views, {**steps, "initial": states})

    def _chunks(self, tokens: int) -> int:
        return ceil_div(tokens, self.tile.chunk) if self.lowering == "chunked" else 1

    def _steps(self, dt: View) -> tuple[Tensor, Tensor | None]:
        device, (sequences, tokens, heads) = self.a.device, dt.shape
        delta = device.empty(dt.shape, "f32")
        factors = None if self.per_state else device.empty((sequences, heads, tokens, 4), "f32")
        dispatch = Dispatch(
            "ssm/steps",
            (ceil_div(heads, 32), ceil_div(tokens, self.tile.run), sequences),
            {"dt": dt.tensor, "bias": self.dt_bias, "a": self.a, "delta": delta, "factors": factors},
            {**view_params({"dt": dt}), "tokens": tokens, "heads": heads},
            {"RUN": self.tile.run, "RESCALE": self.tile.rescale},
        )
        device.submit(dispatch)
        return delta, factors

    def _recur(self, views: dict[str, View], tensors: dict[str, Tensor | None]) -> None:
        tile, (heads, head_width, states) = self.tile, self.state_shape
        sequences, tokens, channels = views["x"].shape
        width, chunks = channels // self.parts, self._chunks(tokens)
        blocks = ceil_div(width, tile.width)
        sizes = {"states": states, "head_width": head_width, "width": width, "blocks": blocks}
        params = view_params(views) | sizes | {"parts": self.parts, "group_parts": self.parts // self.groups}
        params |= {"tokens": tokens, "chunk": tile.chunk if chunks > 1 else tokens, "chunks": chunks, "heads": heads}
        optional = dict.fromkeys(("c", "y", "initial", "indices", "last"))
        dispatch = Dispatch(
            "ssm/scan",
            (self.parts * blocks, chunks, sequences),
            optional | {"a": self.a, **tensors} | {name: view.tensor for name, view in views.items()},
            params,
            self._defines(views, width),
            fixed=tuple(sizes),
            flops=float(_FLOPS if "y" in views else _FLOPS - 2) * sequences * tokens * channels * states,
        )
        self.a.device.submit(dispatch)

    def _defines(self, views: dict[str, View], width: int) -> dict[str, Hashable]:
        states, shared = self.state_shape[2], tuple(name for name in "bc" if name in views)
        return {
            "tile": self.tile,
            **self.tile.constants(states),
            "SHARED": shared,
            "PER_STATE": self.per_state,
            "RESCALE": self.tile.rescale and not self.per_state,
            "WIDE_X": views["x"].wide and width % 4 == 0,
            "WIDE_BC": all(views[name].wide for name in shared),
            "WIDE_STATE": states % 4 == 0,
        }

    def _carry(self, delta: Tensor, tensors: dict[str, Tensor | None]) -> None:
        device, (sequences, tokens, heads), (_, width, states) = self.a.device, delta.shape, self.state_shape
        chunks = self._chunks(tokens)
        elapsed = device.empty((sequences, chunks, heads), "f32")
        params = {"tokens": tokens, "chunk": self.tile.chunk, "chunks": chunks, "heads": heads}
        params |= {"head_size": width * states, "decays": self.a.shape[1]}
        grid = (ceil_div(heads, 32), chunks, sequences)
        device.submit(Dispatch("ssm/elapsed", grid, {"delta": delta, "elapsed": elapsed}, params))
        grid = (ceil_div(width * states, 128), heads, sequences)
        device.submit(Dispatch("ssm/carry", grid, {"a": self.a, "elapsed": elapsed, **tensors}, params))
