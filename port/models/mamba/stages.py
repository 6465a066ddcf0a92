"""The whole Mamba mixers. The scan by itself is declared in port/specs."""

import numpy as np

from port.gpu import Tensor
from port.models.mamba.mixers import Mamba1Mixer, Mamba2Mixer, MixerState
from port.nn.loader import Loader
from port.numerics import Numerics
from port.specs.spec import Input, OpCase
from port.verify.stage import Case, Stage, Target


def _case(name: str, groups: int | None) -> Case:
    """Mamba-2 with that many groups, or else Mamba-1."""
    sequences, tokens, dim, inner, states, taps, rank = 3, 19, 64, 128, 16, 4, 4
    heads, channels = (4, inner + 2 * groups * states) if groups else (inner, inner)
    inputs = {
        "x": Input((sequences, tokens, dim)),
        "conv": Input((sequences, taps - 1, channels)),
        "scan": Input((sequences, heads, inner // heads, states)),
        "conv1d.weight": Input.weight(channels, 1, taps),
        "conv1d.bias": Input((channels,)),
        "D": Input((heads,)),
        "out_proj.weight": Input.weight(dim, inner),
    }
    if groups:
        inputs["in_proj.weight"] = Input.weight(inner + channels + heads, dim)
        inputs |= {"A_log": Input((heads,)), "dt_bias": Input((heads,), mean=-2), "norm.weight": Input((inner,))}
    else:
        inputs["in_proj.weight"] = Input.weight(2 * inner, dim)
        inputs |= {"x_proj.weight": Input.weight(rank + 2 * states, inner), "dt_proj.weight": Input.weight(inner, rank)}
        inputs |= {"A_log": Input((heads, states)), "dt_proj.bias": Input((heads,), mean=-2)}
    return Case(name, OpCase(name, inputs).draw, {"groups": groups})


def _mixer(
    target: Target, x: np.ndarray, conv: np.ndarray, scan: np.ndarray, groups: int | None, **weights: np.ndarray
) -> dict[str, Tensor]:
    w = Loader(target.device, weights, Numerics.of(target.precision))
    state = MixerState(target.f32(conv), target.f32(scan))
    y = (Mamba2Mixer(w, groups) if groups else Mamba1Mixer(w))(target.operand(x), state)
    return {"y": y, "conv": state.conv, "scan": state.scan}


STAGES = [
    Stage("ssm", "port.models.mamba.reference:mixer", _mixer, [_case("mamba1-mixer", None), _case("mamba2-mixer", 2)])
]
