"""What a Mamba mixer does before and after its scan."""

from port.gpu import Dispatch, DType, Tensor
from port.ops.checks import check_shape
from port.ops.rows import row_team
from port.ops.split import bindable_rows, ceil_div, pieces
from port.ops.ssm_views import View, view_params, view_pieces

_NORM_EPS = 1e-5


def causal_conv(x: View, past: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[View, Tensor]:
    """SiLU of a depthwise convolution along the tokens. Returns it, dense and in x's order, and the next `past`.

    x: [sequences, tokens, channels]; past: [sequences, taps - 1, channels], oldest first; weight: [channels, taps].
    """
    device, (sequences, _, channels), taps = weight.device, x.shape, weight.shape[1]
    if past.shape != (sequences, taps - 1, channels) or len(weight) != channels:
        raise ValueError(f"causal_conv: an input of {x.shape} does not suit the weight {weight} or the past {past}.")
    check_shape("causal_conv", (channels,), bias=bias)
    y, limits = x.empty_like(), device.limits
    rows, spans = view_pieces(
        [x, y], limits.workgroups + 1 - taps, lambda n, _: past[:n].nbytes <= limits.binding_bytes
    )
    for span in spans:
        following = device.empty(past.shape, "f32")
        for some in rows:
            views = {"x": x.cut(some, span), "y": y.cut(some, span)}
            count, tokens, _ = views["x"].shape
            dispatch = Dispatch(
                "ssm/conv",
                (ceil_div(channels, 64), tokens + taps - 1, count),
                {name: view.tensor for name, view in views.items()}
                | {"past": past[some], "weight": weight, "bias": bias, "next": following[some]},
                {**view_params(views), "tokens": tokens, "channels": channels, "taps": taps},
                fixed=("taps",),
            )
            device.submit(dispatch)
        past = following
    return y, past


def gated(
    y: Tensor, x: View, z: View, skip: Tensor, dtype: DType, norm: Tensor | None = None, groups: int = 1
) -> Tensor:
    """(y + skip ⊙ x) ⊙ SiLU(z) and then, with the weight `norm`, the RMS norm of each group of channels alone.

    y and the result: [..., channels]. x and z are columns of tensors that have the same leading axes as y.
    """
    device, channels = y.device, y.shape[-1]
    if any(v.shape[-1] != channels or v.tensor.shape[:-1] != y.shape[:-1] for v in (x, z)) or channels % groups:
        raise ValueError(f"gated: {x} and {z} do not suit {y} in {groups} groups.")
    check_shape("gated", (channels,), skip=skip, norm=norm)
    out, team = device.empty(y.shape, dtype), row_team(device, channels // groups)
    tables = {"y": y, "x": x.tensor, "z": z.tensor, "out": out}
    tables = {name: table.reshape(-1, table.shape[-1]) for name, table in tables.items()}
    layout = {"x_first": x.offset, "x_stride": x.tensor.shape[-1], "z_first": z.offset, "z_stride": z.tensor.shape[-1]}
    defines = {**team, "WIDE": all(n % 4 == 0 for n in (team["WIDTH"], *layout.values()))}
    most = min(bindable_rows(*tables.values()), device.limits.workgroups * team["ROWS"] // groups)
    for tokens in pieces(y.size // channels, most, grain=128):
        rows = (tokens.stop - tokens.start) * groups
        tensors = {name: table[tokens] for name, table in tables.items()} | {"skip": skip, "weight": norm}
        params = {"rows": rows, "groups": groups, "eps": _NORM_EPS, **layout}
        device.submit(Dispatch("ssm/gate", (ceil_div(rows, team["ROWS"]),), tensors, params, defines))
    return out
