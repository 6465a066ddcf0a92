"""The PyTorch side of the `ssm` stage."""

from torch import Tensor, nn
from torch.func import functional_call

from port.config import SsmConfig
from port.models.mamba.reference import Mamba1Mixer, Mamba2Mixer, MixerState, selective_scan


def scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, pool: Tensor, indices: list[int], **_: object
) -> dict[str, Tensor]:
    """The recurrence in float64. How the kernel is lowered, and where its inputs lie, make no difference here."""
    y, last = selective_scan(x.double(), dt.double(), a.double(), b.double(), c.double(), pool[indices].double())
    return {"y": y.to(x.dtype), "last": last.to(x.dtype)}


def mixer(x: Tensor, conv: Tensor, scan: Tensor, groups: int | None, **weights: Tensor) -> dict[str, Tensor]:
    """Mamba-2 with that many groups, or else Mamba-1, from the states `conv` and `scan`."""
    dim, taps, (_, heads, width, states) = x.shape[-1], conv.shape[1] + 1, scan.shape
    expand = heads * width // dim
    module: nn.Module = (
        Mamba2Mixer(dim, SsmConfig(states, groups, width, taps, expand))
        if groups
        else Mamba1Mixer(dim, states, taps, expand, dt_rank=weights["dt_proj.weight"].shape[1])
    )
    y, after = functional_call(module, weights, (x, MixerState(conv, scan)), strict=True)
    return {"y": y, "conv": after.conv, "scan": after.scan}
