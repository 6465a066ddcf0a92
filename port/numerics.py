"""The types that a run computes in."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from port.errors import InputError

Precision = Literal["f16", "f32", "int8"]
Float = Literal["f16", "f32"]


@dataclass(frozen=True)
class Numerics:
    """The type of each role. Layers ask this, and only the user's `--precision` is a name."""

    operands: Float  # of products, and so of most tensors between two layers
    cache: Float | Literal["i8"]  # attention's keys and values; 8 bits need `quantized` products
    quantized: Literal["i8"] | None = None  # in place of `operands`: the weights and inputs of layers that gain by it
    sums: Literal["f32"] = "f32"  # inside products and norms, and of results that must not be rounded
    activations: Literal["f32"] = "f32"  # the residual stream
    short_sums: Float = "f32"  # the least in which a kernel may sum a short run of terms before it adds them in `sums`

    @classmethod
    def of(cls, precision: Precision, f16: bool = True) -> "Numerics":
        """On a device without `f16`, f32 takes its place."""
        if precision not in get_args(Precision):
            raise InputError(f"There is no precision {precision!r}; choose f16, f32 or int8.")
        operands: Float = "f16" if f16 and precision != "f32" else "f32"
        floats = cls(operands, operands, short_sums=operands)
        return replace(floats, cache="i8", quantized="i8") if precision == "int8" else floats

    @property
    def precision(self) -> Precision:
        return "int8" if self.quantized else self.operands
