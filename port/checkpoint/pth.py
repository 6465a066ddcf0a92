"""Reads and writes PyTorch's .pth files. The only module of this package that imports torch."""

import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch

from port.checkpoint.weights import DTYPES, FP8, Weights
from port.errors import CheckpointError

# NumPy has no such types of its own, so they cross as integers of the same width.
_FOREIGN = {torch.bfloat16: DTYPES["bf16"], torch.float8_e4m3fn: FP8[0], torch.float8_e5m2: FP8[1]}
_INTEGERS = {1: torch.int8, 2: torch.int16}


def read_pth(path: Path) -> Weights:
    """Views into the mapped file. Nothing in it is run: only tensors and plain containers are unpickled."""
    try:
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} is damaged, or holds Python objects besides tensors, and loading those could run code. "
            "Download it again, or use a safetensors copy."
        ) from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CheckpointError(f"{path} is truncated, damaged or not a PyTorch file. Download it again.") from error
    if isinstance(state, dict) and isinstance(state.get("state_dict"), dict):
        state = state["state_dict"]
    if not isinstance(state, dict):
        raise CheckpointError(f"{path} does not hold a dictionary of tensors. Save the model's state_dict().")
    return {str(name): _checked(path, name, tensor) for name, tensor in state.items()}


def write_pth(path: Path, weights: Weights) -> None:
    with warnings.catch_warnings(action="ignore"):  # that mapped arrays are read-only: they are only read
        state = {name: _to_torch(array) for name, array in weights.items()}
    with path.open("wb") as file:
        torch.save(state, file)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """The same memory and type, bf16 and fp8 included."""
    tensor = tensor.detach().cpu()
    if tensor.dtype in _FOREIGN:
        return np.asarray(tensor.view(_INTEGERS[tensor.element_size()]).numpy().view(_FOREIGN[tensor.dtype]))
    return tensor.numpy()


def _checked(path: Path, name: object, tensor: torch.Tensor) -> np.ndarray:
    try:
        return to_numpy(tensor)
    except (AttributeError, TypeError, RuntimeError) as error:
        raise CheckpointError(f"{path}: {name} is not a plain tensor. Save the model's state_dict().") from error


def _to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype == DTYPES["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
