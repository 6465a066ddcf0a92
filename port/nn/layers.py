"""The layers that every network uses."""

from port.gpu import DType, Tensor
from port.nn.loader import Loader
from port.ops.linear import Activation, linear
from port.ops.norm import rms_norm
from port.ops.quantize import Operand, quantize
from port.ops.split import part


class Linear:
    """The linear layer at `w`, or the named layers under it as one product with their outputs side by side.

    With `int8`, it keeps its weight in 8 bits, and quantises its input to match with `balance`.
    """

    weight: Operand
    balance: Tensor | None

    def __init__(self, w: Loader, *names: str, int8: bool = False) -> None:
        prefixes = [f"{name}." for name in names] or [""]
        weights = [f"{prefix}weight" for prefix in prefixes]
        if int8:
            self.weight, self.balance = w.quantized(*weights)
        else:
            self.weight, self.balance = w.matrix(*weights), None
        self.bias = w.vector(*(f"{prefix}bias" for prefix in prefixes)) if w.has(f"{prefixes[0]}bias") else None

    def operand(self, x: Tensor) -> Operand:
        """x as the product takes it."""
        return x if self.balance is None else quantize(x, self.balance)

    def __call__(
        self,
        x: Tensor,
        *,
        activation: Activation | None = None,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
        dtype: DType | None = None,
        outputs: slice = slice(None),
    ) -> Tensor:
        weight, bias, dtype = self.weight[outputs], part(self.bias, outputs), dtype or (residual or x).dtype
        return linear(self.operand(x), weight, bias, activation=activation, gate=gate, residual=residual, dtype=dtype)


class Mlp:
    """Two linear layers with an activation between them."""

    def __init__(
        self, w: Loader, activation: Activation, first: str = "0", second: str = "2", *, int8: bool = False
    ) -> None:
        self.first, self.second = Linear(w, first, int8=int8), Linear(w, second, int8=int8)
        self.activation = activation

    def __call__(
        self, x: Tensor, *, gate: Tensor | None = None, residual: Tensor | None = None, dtype: DType | None = None
    ) -> Tensor:
        return self.second(self.first(x, activation=self.activation), gate=gate, residual=residual, dtype=dtype)


class RmsNorm:
    def __init__(self, w: Loader) -> None:
        self.weight = w.vector("weight")

    def __call__(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        return rms_norm(x, self.weight, dtype=dtype)
