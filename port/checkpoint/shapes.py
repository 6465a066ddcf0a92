"""Tables of tensor names and shapes: building them, reading sizes off tensors, and checking tensors against them."""

import math
import re
from collections import Counter
from dataclasses import replace

from port.checkpoint.weights import Entries, Entry, Shape
from port.dtypes import FLOATS, FP8
from port.errors import CheckpointError

Shapes = dict[str, Shape]

OTHER_NETWORK = "It is another network, or only a part of this one. Use the original release."
_MOST_BLOCKS = 1024


def layer(name: str, *weight: int) -> Shapes:
    return {f"{name}.weight": weight, f"{name}.bias": weight[:1]}


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def sequence(prefix: str, layers: list[Shapes]) -> Shapes:
    return {f"{prefix}.{index}.{name}": shape for index, shapes in enumerate(layers) for name, shape in shapes.items()}


def common_size(entries: Entries, where: object, pattern: str, example: str, axis: int = 0) -> int:
    """The size that most of the matching tensors have, so that one misshapen tensor is the one blamed."""
    shapes = [entry.shape for name, entry in entries.items() if re.fullmatch(pattern, name)]
    if not shapes:
        raise CheckpointError(f"{where} lacks the tensor {example}. {OTHER_NETWORK}")
    sizes = Counter(shape[axis] for shape in shapes if len(shape) > axis and shape[axis])
    if not sizes:
        raise CheckpointError(f"{where}: {example} has the impossible shape {list(shapes[0])}. {OTHER_NETWORK}")
    return sizes.most_common(1)[0][0]


def count_blocks(entries: Entries, where: object) -> int:
    """One more than the last block's number. A lone tensor does not make a block: it is reported as unknown."""
    tensors = Counter(int(match[1]) for name in entries if (match := re.match(r"blocks\.([0-9]{1,9})\.", name)))
    layers = 1 + max((index for index, count in tensors.items() if count > 1), default=0)
    if layers > _MOST_BLOCKS:
        raise CheckpointError(
            f"{where} numbers its blocks up to {layers - 1}; the limit is {_MOST_BLOCKS}. {OTHER_NETWORK}"
        )
    return layers


def checked(entries: Entries, shapes: Shapes, where: object) -> Entries:
    """Requires exactly the tensors of `shapes`, in floating-point types, and returns them in those shapes."""
    missing = [name for name in shapes if name not in entries]
    unknown = [name for name in entries if name not in shapes]
    if missing:
        instead = f" It has the unknown {_some(unknown)}." if unknown else ""
        raise CheckpointError(f"{where} lacks the {_some(missing)}.{instead} {OTHER_NETWORK}")
    if unknown:
        raise CheckpointError(
            f"{entries[unknown[0]].origin} has the unknown {_some(unknown)}, which the model would ignore. "
            "Remove what does not belong (merge a LoRA into its weights first), or use the original release."
        )
    return {name: _fitted(name, entry, shapes[name]) for name, entry in entries.items()}


def _some(names: list[str]) -> str:
    """A few of the names, for a message."""
    if len(names) == 1:
        return f"tensor {names[0]}"
    return f"tensors {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def first_tensors(entries: Entries) -> str:
    """What a file holds in place of the network that was expected, for a message."""
    return f"it starts with the {_some(list(entries)[:2])}" if entries else "it has none of its tensors"


def _fitted(name: str, entry: Entry, shape: Shape) -> Entry:
    if entry.dtype not in (*FLOATS.values(), *FP8):
        raise CheckpointError(
            f"{entry.origin}: {name} has type {entry.dtype}, which is not supported. "
            "Use weights in F32, F16, BF16 or fp8."
        )
    if entry.shape == shape:
        return entry
    if entry.ggml and _is_ggml_form(entry.shape, shape):
        return replace(entry, shape=shape, load=lambda: entry.load().reshape(shape))
    advice = "This GGUF is laid out for another program. Use the original release." if entry.ggml else OTHER_NETWORK
    raise CheckpointError(
        f"{entry.origin}: {name} has shape {list(entry.shape)}, but the model needs {list(shape)}. {advice}"
    )


def _is_ggml_form(found: Shape, shape: Shape) -> bool:
    """ggml keeps no count of axes, so those of size 1 come and go, and it merges the first ones to have four."""
    merged = (math.prod(shape[:-3]), *shape[-3:])
    return _squeezed(found) in (_squeezed(shape), _squeezed(merged))


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
