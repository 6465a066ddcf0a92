"""A Mamba-2 mixer's tensors, named and shaped as `Mamba2Mixer`'s are in `transformers`."""

from port.checkpoint.shapes import Shapes, layer
from port.models.mamba.config import SsmConfig


def mixer_shapes(dim: int, ssm: SsmConfig) -> Shapes:
    inner = ssm.expand * dim
    heads = inner // ssm.head_dim
    convolved = inner + 2 * ssm.groups * ssm.state
    return {
        "in_proj.weight": (inner + convolved + heads, dim),
        **layer("conv1d", convolved, 1, ssm.conv),
        "dt_bias": (heads,),
        "A_log": (heads,),
        "D": (heads,),
        "norm.weight": (inner,),
        "out_proj.weight": (dim, inner),
    }
