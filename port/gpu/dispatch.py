"""What an op asks of a device, as a plain value."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from port.gpu.tensor import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Dispatch:
    """One run of a kernel over `grid` workgroups. `kernel` is a name under `layers/`, or the path of a porter's own.

    The template sees `defines`, and `type[name]` for each tensor (None for one left out); each combination is
    compiled once. `params` fill the kernel's `Params`. Those named in `fixed` rarely change, so a GPU compiles them
    in; a CPU adapter, whose compiler is slow, does not. `flops` bounds the work of a submission, and `label` names
    the dispatch in a profile.
    """

    kernel: str | Path
    grid: Sequence[int]
    tensors: Mapping[str, Tensor | None]
    params: Mapping[str, float] = field(default_factory=dict)
    defines: Mapping[str, Hashable] = field(default_factory=dict)
    _: KW_ONLY
    fixed: Sequence[str] = ()
    flops: float = 0.0
    label: str | None = None
