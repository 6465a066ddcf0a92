"""A batch of matrix products."""

from port.gpu import Dispatch, DType, Tensor, Use
from port.ops import gemm
from port.ops.checks import check_floats
from port.ops.codegen import ALIGNED
from port.ops.lazy import Lazy
from port.ops.linear import linear
from port.ops.split import bindable_rows, ceil_div, pieces
from port.ops.tuning import pick


def batched_linear(x: Tensor, weight: Tensor, dtype: DType = "f32") -> Tensor:
    """x[b]·weight[b]ᵀ for each b, summed in f32. x: [B, M, K]; weight: [B, N, K]; the result: [B, M, N]."""
    check_floats("batched_linear", x=x, weight=weight)
    if len(x.shape) != 3 or len(weight.shape) != 3 or x.shape[::2] != weight.shape[::2]:
        raise ValueError(f"batched_linear: `x` is {x} and `weight` {weight}, but they must be [B, M, K] and [B, N, K].")
    device, (batches, m, k), n = x.device, x.shape, weight.shape[1]
    y = device.empty((batches, m, n), dtype)
    on_matrix = device.matrix is not None and x.dtype == weight.dtype == "f16"
    problem = f"product {batches}×{m}×{k}→{n}"
    tile = pick(device, problem, gemm.candidates(device, on_matrix, batches * m, n, k), Use.of("linear", x, weight))
    most = min(bindable_rows(x, weight, y), device.limits.workgroups, device.limits.work // (2 * m * n * k))
    if most < 1 or ceil_div(max(m, n), min(tile.m, tile.n)) > device.limits.workgroups:
        for batch in range(batches):  # `linear` can cut up one product
            product = linear(
                _part(x, slice(batch, batch + 1))[0], _part(weight, slice(batch, batch + 1))[0], dtype=dtype
            )
            Lazy.of(product).write(Lazy.of(y).narrow(0, batch, 1))
        return y
    whole = on_matrix and n % 4 == k % getattr(tile, "k", 1) == 0 and m >= tile.m and n >= tile.n
    defines = {"tile": tile, "MATRIX": on_matrix, "WHOLE": whole}
    defines |= {"WIDE_IN": k % (8 if on_matrix else 4) == 0, "WIDE_OUT": n % 4 == 0}
    for some in pieces(batches, most, ALIGNED):
        count, target = some.stop - some.start, Lazy.of(y).narrow(0, some.start, some.stop - some.start)
        out = target.tensor() or device.empty(target.shape, dtype)
        tensors = {"left": _part(x, some), "right": _part(weight, some), "y": out}
        grid, flops = (ceil_div(n, tile.n), ceil_div(m, tile.m), count), 2.0 * count * m * n * k
        device.submit(
            Dispatch("linear/batched", grid, tensors, {"m": m, "n": n, "k": k}, defines, flops=flops, label=problem)
        )
        if out.allocation is not y.allocation:
            Lazy.of(out).write(target)
    return y


def _part(x: Tensor, batches: slice) -> Tensor:
    """A copy, if they do not start where they can be bound."""
    return Lazy.of(x).narrow(0, batches.start, batches.stop - batches.start).dense()
