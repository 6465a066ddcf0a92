"""Norms and softmax over the last axis, always summed in f32."""

from port.gpu import DType, Tensor
from port.ops.checks import check_floats, check_shape
from port.ops.linear import Activation, check_activation
from port.ops.quantize import Operand, Quantized, parts_of, rounding_team
from port.ops.rows import as_rows, row_team, run_rows

EPS = 1e-6


def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    modulate: bool = False,
    eps: float = EPS,
    dtype: DType | None = None,
) -> Tensor:
    """LN(x) ⊙ scale + shift; with `modulate`, LN(x) ⊙ (1 + scale) + shift."""
    check_floats("layer_norm", x=x)
    y = x.device.empty(x.shape, dtype or x.dtype)
    _layer_norm(x, scale, shift, y, base=float(modulate), eps=eps)
    return y


def modulated_norm(x: Tensor, scale: Tensor, shift: Tensor, dtype: DType, balance: Tensor | None = None) -> Operand:
    """LN(x) ⊙ (1 + scale) + shift as the operand of a product: in `dtype`, or quantised with `balance`."""
    y = _operand_like(x, dtype, balance)
    _layer_norm(x, scale, shift, y, base=1.0, balance=balance)
    return y


def film_layer_norm(
    x: Tensor, film: Tensor, weight: Tensor, bias: Tensor, dtype: DType, balance: Tensor | None = None
) -> tuple[Tensor, Operand]:
    """u = (1 + scale) ⊙ x + shift, and LN(u) ⊙ weight + bias as an operand like that of `modulated_norm`.

    Each row of `film` is that token's scale, then shift.
    """
    check_shape("film_layer_norm", (*x.shape[:-1], 2 * x.shape[-1]), film=film)
    filmed, y = x.device.empty(x.shape, x.dtype), _operand_like(x, dtype, balance)
    _layer_norm(x, weight, bias, y, balance=balance, film=film, filmed=filmed)
    return filmed, y


def _operand_like(x: Tensor, dtype: DType, balance: Tensor | None) -> Operand:
    return x.device.empty(x.shape, dtype) if balance is None else Quantized.empty(x.device, x.shape)


def _layer_norm(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    y: Operand,
    *,
    base: float = 0.0,
    eps: float = EPS,
    balance: Tensor | None = None,
    film: Tensor | None = None,
    filmed: Tensor | None = None,
) -> None:
    width, (values, scales) = x.shape[-1], parts_of(y)
    check_floats("layer_norm", scale=scale, shift=shift)
    check_shape("layer_norm", (width,), scale=scale, shift=shift)
    run_rows(
        "norm/layer",
        row_team(x.device, width) if balance is None else rounding_team(x.device, width),
        as_rows(x.size // width, x=x, film=film, filmed=filmed, y=values, scales=scales),
        {"scale": scale, "shift": shift, "balance": balance},
        lambda _: {"eps": eps, "base": base},
    )


def rms_norm(
    x: Tensor,
    weight: Tensor,
    *,
    eps: float = EPS,
    channels: int | None = None,
    activation: Activation | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """activation(x / √(mean x² + eps) ⊙ weight). The mean is over `channels`, if the rest are zero padding."""
    check_floats("rms_norm", x=x, weight=weight)
    check_shape("rms_norm", x.shape[-1:], weight=weight)
    check_activation("rms_norm", activation)
    width, y = x.shape[-1], x.device.empty(x.shape, dtype or x.dtype)
    if not 0 < (channels or width) <= width:
        raise ValueError(f"rms_norm: `channels` is {channels}, but {x} has {width}.")
    rowwise, params = as_rows(x.size // width, x=x, y=y), {"eps": eps, "channels": channels or width}
    team = row_team(x.device, width)
    run_rows("norm/rms", team, rowwise, {"weight": weight}, lambda _: params, {"ACTIVATION": activation})
    return y


def softmax(x: Tensor, dtype: DType | None = None) -> Tensor:
    width, y = x.shape[-1], x.device.empty(x.shape, dtype or x.dtype)
    run_rows("norm/softmax", row_team(x.device, width), as_rows(x.size // width, x=x, y=y), {})
    return y
