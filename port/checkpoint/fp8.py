"""fp8 weights come with a scale, stored as a tensor of its own; here the two are joined and parted."""

from dataclasses import replace

import numpy as np

from port.checkpoint.weights import FP8, Entries, Entry
from port.errors import CheckpointError

_SCALES = ("weight_scale", "scale_weight")
# These describe fp8 arithmetic on activations, which we never use.
_UNUSED = ("scaled_fp8", "scale_input", "input_scale", "comfy_quant")


def join_scales(stored: Entries) -> Entries:
    """Moves each scale into the entry of its weight. A scale with no weight stays, to be reported as unknown."""
    entries = {name: entry for name, entry in stored.items() if name.rpartition(".")[2] not in _UNUSED}
    for name in list(entries):
        layer, _, kind = name.rpartition(".")
        weight = entries.get(f"{layer}.weight")
        if kind in _SCALES and weight and weight.scale is None:
            entries[f"{layer}.weight"] = replace(weight, scale=_fitted(name, entries.pop(name), weight))
    _require_every_scale(entries)
    return entries


def part_scales(entries: Entries) -> Entries:
    stored = {}
    for name, entry in entries.items():
        stored[name] = replace(entry, scale=None)
        if entry.scale is not None:
            stored[f"{name}_scale"] = Entry.of(entry.scale, entry.origin)
    return stored


def _fitted(name: str, scale: Entry, weight: Entry) -> np.ndarray:
    """The scale, shaped to broadcast over its weight."""
    values = scale.load().astype(np.float32)
    per_row = values.shape[:1] == weight.shape[:1] == (values.size,)
    if values.size != 1 and not per_row:
        raise CheckpointError(
            f"{scale.origin}: {name} has shape {list(scale.shape)}, but only one scale for a tensor or for each row "
            "is supported. Use weights in F32, F16, BF16 or per-tensor fp8."
        )
    return values.reshape([-1] + [1] * (len(weight.shape) - 1))


def _require_every_scale(entries: Entries) -> None:
    """A file scales all of its fp8 linear layers or none, so one without a scale has lost it."""
    if all(entry.scale is None for entry in entries.values()):
        return
    for name, entry in entries.items():
        linear = len(entry.shape) == 2 and "block" in name and not name.endswith(("embedding.weight", "bias.weight"))
        if linear and entry.dtype in FP8 and entry.scale is None:
            raise CheckpointError(
                f"{entry.origin}: {name} is fp8 but lacks its weight_scale or scale_weight, which the other layers "
                "have. Download the file again."
            )
