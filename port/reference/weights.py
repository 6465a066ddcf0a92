"""Fills a reference network from a checkpoint's arrays."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from port.checkpoint.pth import to_torch

Network = TypeVar("Network", bound=nn.Module)


def load(
    build: Callable[[], Network], weights: Mapping[str, np.ndarray], device: torch.device, dtype: torch.dtype
) -> Network:
    """Builds a network without initialising it, and loads it strictly, moving one tensor at a time."""
    with torch.device("meta"):
        network = build()
    state = {name: to_torch(weights[name]).to(device).to(dtype, copy=True) for name in weights}
    network.load_state_dict(state, strict=True, assign=True)
    return network.requires_grad_(False).eval()
