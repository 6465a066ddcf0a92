"""Reads GGUF files through the `gguf` package. Quantised tensors become f16; the others keep their type."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from port.checkpoint.weights import Entries, Entry, Shape
from port.dtypes import FLOATS
from port.errors import CheckpointError

if TYPE_CHECKING:
    from gguf import GGUFReader, ReaderTensor

_STEP_VALUES = 1 << 20  # dequantised at once: the library works in f32, and the embedding has 10⁹ values
_MOST_READS = 1 << 22  # of header values; a vocabulary of 256,000 takes a quarter of them


def read_gguf(path: Path) -> Entries:
    import gguf

    class BoundedReader(gguf.GGUFReader):
        """The library trusts the counts in a header, so a damaged one would keep it reading for hours."""

        reads = 0

        def _get(self, offset, dtype, count=1, override_order=None):  # type: ignore[no-untyped-def]
            self.reads += 1
            if self.reads > _MOST_READS:
                raise ValueError(f"its header is over the limit of {_MOST_READS:,} values")
            values = super()._get(offset, dtype, count, override_order)
            if len(values) != count:
                raise ValueError("it ends too early")
            return values

    try:
        reader = BoundedReader(path)
        if reader.byte_order != "I":
            raise CheckpointError(f"{path} is a GGUF file for computers of the other byte order. Use a usual one.")
        return {tensor.name: _entry(tensor, reader, path) for tensor in reader.tensors}
    except (ValueError, LookupError, ArithmeticError, TypeError, RecursionError) as error:
        if "GGMLQuantizationType" in str(error):
            raise CheckpointError(
                f"{path} uses a quantisation that this gguf package does not know ({error}). Use a Q8_0 or F16 file."
            ) from error
        raise CheckpointError(
            f"{path} is truncated, damaged or not a GGUF file ({error}). Download it again."
        ) from error


def _entry(tensor: "ReaderTensor", reader: "GGUFReader", path: Path) -> Entry:
    stored = tuple(int(size) for size in reversed(tensor.shape))
    shape = _original_shape(tensor, reader) or stored
    if dtype := FLOATS.get(tensor.tensor_type.name.lower()):
        return replace(Entry.of(np.asarray(tensor.data).view(dtype).reshape(shape), path), ggml=True)
    return Entry(shape, FLOATS["f16"], lambda: _dequantize(tensor, stored, path).reshape(shape), str(path), ggml=True)


def _original_shape(tensor: "ReaderTensor", reader: "GGUFReader") -> Shape | None:
    """ComfyUI's converter reshapes a tensor to fit whole blocks of the quantisation, and notes what it was."""
    note = reader.get_field(f"comfy.gguf.orig_shape.{tensor.name}")
    shape = tuple(int(size) for size in note.contents()) if note else None
    return shape if shape and min(shape) > 0 and math.prod(shape) == tensor.n_elements else None


def _dequantize(tensor: "ReaderTensor", shape: Shape, path: Path) -> np.ndarray:
    import gguf

    blocks = np.asarray(tensor.data).reshape(-1, tensor.data.shape[-1])
    values = np.empty((len(blocks), shape[-1]), np.float16)
    rows = max(1, _STEP_VALUES // shape[-1])
    try:
        with np.errstate(all="ignore"):  # what is not finite is reported by name, later
            for start in range(0, len(blocks), rows):
                values[start : start + rows] = gguf.dequantize(blocks[start : start + rows], tensor.tensor_type)
    except NotImplementedError as error:
        raise CheckpointError(
            f"{path}: {tensor.name} is {tensor.tensor_type.name}, which is not supported. Use a Q8_0 or F16 file."
        ) from error
    return values.reshape(shape)
