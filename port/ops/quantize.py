"""8-bit operands, made without calibration. Three steps make a row fit 8 bits with one scale.

1. Balance: each channel is multiplied by a factor on one side of a product, and divided by it on the other.
2. Rotate: both sides go through a Hadamard matrix, which leaves the product as it is and spreads an outlier out.
3. Round, with a scale for each row, or for each head of it.

A product is then about 1% off, also with channels 50 times the rest on either side.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from port.gpu import Array, Device, Dispatch, DType, Rows, Tensor
from port.ops.rows import Team, as_rows, block_team, run_rows
from port.ops.split import bindable_rows, ceil_div, row_pieces

HEAD = 128


@dataclass(frozen=True)
class Quantized:
    """scales ⊙ values: f32 [...] and i8 [..., channels]."""

    values: Tensor
    scales: Tensor

    @classmethod
    def empty(cls, device: Device, shape: Sequence[int]) -> Self:
        """For floats of this shape. Rows are padded to whole blocks."""
        block = _block(shape[-1])
        padded = ceil_div(shape[-1], block) * block
        return cls(device.empty((*shape[:-1], padded), "i8"), device.empty(shape[:-1], "f32"))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Rows) -> "Quantized":
        return Quantized(self.values[rows], self.scales[rows])


Operand = Tensor | Quantized


def parts_of(operand: Operand) -> tuple[Tensor, Tensor | None]:
    """Its values, and its scales if it has any."""
    return (operand.values, operand.scales) if isinstance(operand, Quantized) else (operand, None)


def _block(width: int) -> int:
    """The channels that are mixed with each other."""
    return HEAD if width <= HEAD else 2 * HEAD


def rounding_team(device: Device, width: int, per_head: bool = False) -> Team:
    """The constants of a kernel that ends in layers/quantize/round.wgsl."""
    return block_team(device, width, HEAD if per_head else _block(width)) | {"PER_HEAD": per_head}


def team_for(x: Tensor, balance: Tensor) -> Team:
    """A balance [heads, 128] stands for a scale for each head, and a flat one for a scale for each row."""
    if x.shape[-len(balance.shape) :] != balance.shape or balance.shape[1:] not in ((), (HEAD,)):
        raise ValueError(f"quantize: {x} does not suit the balance {balance}.")
    return rounding_team(x.device, balance.size, per_head=len(balance.shape) == 2)


def quantize(
    x: Tensor, balance: Tensor, *, inverse: bool = False, mean: Tensor | None = None, out: Quantized | None = None
) -> Quantized:
    """Rotates (x − mean) ⊙ balance, or with `inverse` (x − mean) / balance, and rounds it.

    So quantize(x, b) · quantize(w, b, inverse=True) ≈ x · w. Balance and mean are f32, and shaped as x's last axes.
    """
    team, out = team_for(x, balance), out or Quantized.empty(x.device, x.shape)
    rowwise = as_rows(x.size // balance.size, x=x, y=out.values, scales=out.scales)
    shared, params = {"balance": balance, "mean": mean, "weight": None}, {"part": 0, "parts": 1}
    run_rows("quantize/rows", team, rowwise, shared, lambda _: params, {"INVERSE": inverse})
    return out


def restore(x: Operand, balance: Tensor, dtype: DType, *, inverse: bool = False, mean: Tensor | None = None) -> Tensor:
    """Undoes `quantize` of whole blocks. Of floats, it undoes the rotation and the balance."""
    values, scales = parts_of(x)
    team, y = team_for(values, balance), values.device.empty(values.shape, dtype)
    if balance.size % team["BLOCK"]:
        raise ValueError(f"restore: {values} is not of whole blocks.")
    rowwise = as_rows(y.size // balance.size, x=values, y=y, scales=scales)
    run_rows("quantize/restore", team, rowwise, {"balance": balance, "mean": mean}, defines={"INVERSE": inverse})
    return y


def column_means(x: Tensor, wanted: Tensor, out: Tensor) -> None:
    """out = wanted ⊙ the mean of x's rows, or of as many as can be bound: any mean will do for `quantize`."""
    rows = x[: int(min(len(x), bindable_rows(x)))]
    tensors, params = {"x": rows, "wanted": wanted, "y": out}, {"rows": len(rows), "cols": out.size}
    x.device.submit(Dispatch("quantize/mean", (out.size // 32,), tensors, params))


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
        device.submit(Dispatch("quantize/columns", (ceil_div(cols, 32),), tensors, params, {"WIDE": cols % 4 == 0}))
    return lengths
