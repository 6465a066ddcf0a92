"""The sizes of a T5 encoder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextConfig:
    """A T5 encoder. Its attention is `heads * head_dim` wide, which need not be `dim`."""

    vocab: int
    dim: int
    heads: int
    head_dim: int
    ffn_dim: int
    layers: int
    shared_positions: bool = False  # T5 keeps one position table, in block 0; umT5 has one a block
