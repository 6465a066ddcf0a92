"""What one dispatch may ask of a device. The ops split their work to fit."""

from collections.abc import Mapping
from dataclasses import dataclass

REQUESTED = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size",
    "max-compute-invocations-per-workgroup",
    "max-compute-workgroup-size-x",
)

# Operations in one submission: under a second on a slow GPU of each kind, since Windows resets one that takes two.
_WORK_ON_A_CARD = 3e11
_WORK_ELSEWHERE = 5e10


@dataclass(frozen=True)
class Limits:
    buffer_bytes: int
    binding_bytes: int
    offset_alignment: int
    workgroup_bytes: int
    workgroup_size: int
    workgroups: int
    work: float
    loop_iterations: int | None  # Mesa 22's lavapipe silently stops an invocation after 65535, over all its loops

    @classmethod
    def of(cls, native: Mapping[str, int], kind: str) -> "Limits":
        return cls(
            buffer_bytes=native["max-buffer-size"],
            binding_bytes=native["max-storage-buffer-binding-size"],
            offset_alignment=native["min-storage-buffer-offset-alignment"],
            workgroup_bytes=native["max-compute-workgroup-storage-size"],
            workgroup_size=min(native["max-compute-invocations-per-workgroup"], native["max-compute-workgroup-size-x"]),
            workgroups=min(native["max-compute-workgroups-per-dimension"], 65535),
            work=_WORK_ON_A_CARD if kind == "discrete" else _WORK_ELSEWHERE,
            loop_iterations=65535 if kind == "cpu" else None,
        )
