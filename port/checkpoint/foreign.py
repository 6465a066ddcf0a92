"""Text encoders from the `transformers` library, for checking our kernels on trained weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from port.checkpoint.names import upstream_names
from port.checkpoint.sizes import text_config
from port.checkpoint.weights import Entry, LazyWeights, Weights
from port.config import TextConfig


def text_encoder_from_transformers(
    state: Mapping[str, Any], origin: str = "The state dict"
) -> tuple[TextConfig, Weights]:
    """A gated-GELU T5 or umT5 in our names, from arrays or torch tensors. A decoder, if there is one, is left out.

    Plain T5 has a position table in block 0 alone, which `shared_positions` then says.
    """
    entries = upstream_names("text", {name: Entry.of(_array(tensor), origin) for name, tensor in state.items()})
    shared = "blocks.1.norm1.weight" in entries and sum(".pos_embedding." in name for name in entries) == 1
    return text_config(entries, origin, shared), LazyWeights(entries)


def _array(tensor: Any) -> np.ndarray:
    if isinstance(tensor, np.ndarray):
        return tensor
    from port.checkpoint.pth import to_numpy

    return to_numpy(tensor)
