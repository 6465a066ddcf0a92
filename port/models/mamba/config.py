"""The sizes of a Mamba mixer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SsmConfig:
    """A Mamba-2 mixer of inner width `expand * dim`, in heads of `head_dim`."""

    state: int
    groups: int
    head_dim: int
    conv: int
    expand: int
