"""8-bit operands. Both sides of a product are rotated alike, which leaves it as it is and spreads outliers out."""

import hashlib
from dataclasses import dataclass

import numpy as np

from port.gpu import Array, DType, Tensor
from port.ops.split import bindable_rows, ceil_div, part, pieces, row_pieces

_TEAM = 128  # the most invocations that share a row


@dataclass(frozen=True)
class Quantized:
    """scales ⊙ values: f32 [...] and i8 [..., channels]."""

    values: Tensor
    scales: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Quantized":
        return Quantized(self.values[rows], self.scales[rows])


Operand = Tensor | Quantized


def parts_of(operand: Operand) -> tuple[Tensor, Tensor | None]:
    """Its values, and its scales if it has any."""
    return (operand.values, operand.scales) if isinstance(operand, Quantized) else (operand, None)


def _block(width: int) -> int:
    """The channels that are mixed with each other."""
    return 128 if width <= 128 else 256


def quantize(x: Tensor, balance: Tensor, *, inverse: bool = False, out: Quantized | None = None) -> Quantized:
    """Rotates x ⊙ balance, or with `inverse` x / balance, and rounds it with one scale for each row.

    So quantize(x, b) · quantize(w, b, inverse=True) ≈ x · w. The balance is f32 and has the shape of x's last axes.
    Rows are padded to whole blocks.
    """
    device, width = x.device, x.shape[-1]
    if out is None:
        padded = ceil_div(width, _block(width)) * _block(width)
        out = Quantized(device.empty((*x.shape[:-1], padded), "i8"), device.empty(x.shape[:-1], "f32"))
    _rotate(x, balance, out.scales, out.values, inverse, restore=False)
    return out


def rotate(x: Tensor, balance: Tensor, *, inverse: bool = False) -> Tensor:
    """`quantize` without the rounding, for whole blocks."""
    y = x.device.empty(x.shape, x.dtype)
    _rotate(x, balance, None, y, inverse, restore=False)
    return y


def widen(x: Quantized, y: Tensor) -> Tensor:
    """Fills y with its values times its scales, still rotated."""
    device, width = y.device, y.shape[-1]
    for rows in pieces(len(x), min(bindable_rows(y), device.limits.workgroups * 4096 // y[0].size), grain=128):
        tensors, count = {"x": x.values[rows], "scales": x.scales[rows], "y": y[rows]}, y[rows].size
        device.run("int8/widen", (ceil_div(count, 4096),), tensors, {"count": count}, {"WIDTH": width})
    return y


def restore(x: Operand, balance: Tensor, dtype: DType, *, inverse: bool = False) -> Tensor:
    """Undoes `quantize` of whole blocks, or `rotate`."""
    values, scales = parts_of(x)
    y = values.device.empty(values.shape, dtype)
    _rotate(values, balance, scales, y, inverse, restore=True)
    return y


def _rotate(x: Tensor, balance: Tensor, scales: Tensor | None, y: Tensor, inverse: bool, restore: bool) -> None:
    device, width, block = x.device, x.shape[-1], _block(x.shape[-1])
    if x.shape[-len(balance.shape) :] != balance.shape or (y.dtype != "i8" and width % block):
        raise ValueError(f"int8: {x} does not suit the balance {balance}, or is not of whole blocks.")
    blocks, sharers, period = ceil_div(width, block), block // 16, balance.size // width
    threads = min(_TEAM, device.limits.workgroup_size)
    team = sharers * ceil_div(blocks, ceil_div(blocks, threads // sharers))
    given = {"WIDTH": width, "BLOCK": block, "TEAM": team, "INVERSE": inverse, "RESTORE": restore}
    given["ROWS"] = together = max(1, (32 if device.is_cpu else 128) // team)
    count = x.size // balance.size
    tensors = {"x": x.reshape(count, -1), "scales": scales and scales.reshape(count, -1), "y": y.reshape(count, -1)}
    most = min(bindable_rows(*tensors.values()), device.limits.workgroups * together // period)
    for some in pieces(count, most, grain=128):
        rows = (some.stop - some.start) * period
        device.run(
            "int8/rotate",
            (ceil_div(rows, together),),
            {name: part(tensor, some) for name, tensor in tensors.items()} | {"balance": balance},
            {"rows": rows, "period": period},
            given,
            fixed=("period",),
        )


def random_signs(count: int) -> Array:
    """Always the same ones. In a balance, they spread a row's mean over all channels, as the rotation does the rest."""
    bits = np.frombuffer(hashlib.shake_128(b"signs").digest(count), np.uint8) & 1
    return 1 - 2 * bits.astype(np.float32)


def balance_of(weight: Tensor) -> Tensor:
    """f32 [columns]: the balance that makes all of a weight's columns equally long."""
    device, cols = weight.device, weight.shape[1]
    lengths, signs = device.empty((cols,), "f32"), device.upload(random_signs(cols))
    for rows in row_pieces(1, weight):
        params = {"rows": rows.stop - rows.start, "cols": cols, "resume": int(rows.start > 0)}
        tensors = {"x": weight[rows], "signs": signs, "y": lengths}
        device.run("int8/columns", (ceil_div(cols, 32),), tensors, params, {"WIDE": cols % 4 == 0})
    return lengths
