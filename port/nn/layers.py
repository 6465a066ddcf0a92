"""The layers that every network uses."""

from port.gpu import DType, Tensor
from port.nn.loader import Loader
from port.numerics import Float
from port.ops.linear import Activation, linear
from port.ops.norm import rms_norm
from port.ops.quantize import Operand, quantize
from port.ops.split import part


class Linear:
    """The linear layer at `w`, or the named layers under it as one product with their outputs side by side.

    One that is `quantizable` keeps its weight in 8 bits if the numerics say so, and quantises its input to match with
    `balance`.
    """

    weight: Operand
    balance: Tensor | None

    def __init__(self, w: Loader, *names: str, quantizable: bool = False) -> None:
        prefixes = [f"{name}." for name in names] or [""]
        weights = [f"{prefix}weight" for prefix in prefixes]
        if quantizable and w.numerics.quantized:
            self.weight, self.balance = w.quantized(*weights)
        else:
            self.weight, self.balance = w.matrix(*weights), None
        self.dtype = w.dtype
        self.sums: Float = "f32" if self.balance else w.sums_for(*weights)
        self.bias = w.vector(*(f"{prefix}bias" for prefix in prefixes)) if w.has(f"{prefixes[0]}bias") else None

    def operand(self, x: Operand) -> Operand:
        """x as the product takes it, unless the kernel that made it has seen to that."""
        return quantize(x, self.balance) if self.balance and isinstance(x, Tensor) else x

    def __call__(
        self,
        x: Operand,
        *,
        activation: Activation | None = None,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
        dtype: DType | None = None,
        outputs: slice = slice(None),
    ) -> Tensor:
        like = residual or x
        dtype = dtype or (like.dtype if isinstance(like, Tensor) else self.dtype)
        x, weight, bias = self.operand(x), self.weight[outputs], part(self.bias, outputs)
        return linear(x, weight, bias, activation=activation, gate=gate, residual=residual, dtype=dtype, sums=self.sums)


class Mlp:
    """Two linear layers with an activation between them."""

    def __init__(
        self, w: Loader, activation: Activation, first: str = "0", second: str = "2", *, quantizable: bool = False
    ) -> None:
        self.first, self.second = (Linear(w, name, quantizable=quantizable) for name in (first, second))
        self.activation = activation

    def __call__(
        self, x: Operand, *, gate: Tensor | None = None, residual: Tensor | None = None, dtype: DType | None = None
    ) -> Tensor:
        return self.second(self.first(x, activation=self.activation), gate=gate, residual=residual, dtype=dtype)


class RmsNorm:
    def __init__(self, w: Loader) -> None:
        self.weight = w.vector("weight")

    def __call__(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        return rms_norm(x, self.weight, dtype=dtype)
