"""Records a plain PyTorch function, for a stage that needs no checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from port.checkpoint.pth import to_torch
from port.reference.arithmetic import true_f32
from port.reference.recorder import Recorder, Sink


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any], params: Mapping[str, Any]) -> None:
        super().__init__()
        self.function, self.params = function, params

    def forward(self, declared: str, /, **inputs: torch.Tensor) -> Any:
        with torch.enable_grad():  # a backward stage calls autograd
            return self.function(**inputs, **self.params)


def record_function(
    sink: Sink, name: str, function: Callable[..., Any], inputs: Mapping[str, np.ndarray], params: Mapping[str, Any]
) -> None:
    """Stores one call on the CPU. Its scalar `in.0` holds the parameters, by which a changed case is recognised."""
    module = Function(function, params)
    with true_f32(), Recorder(sink, lambda _: True, measure=True).watching(module, name):
        module(repr(params), **{key: to_torch(np.array(array)) for key, array in inputs.items()})
