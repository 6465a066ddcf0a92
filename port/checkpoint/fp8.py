"""fp8 weights come with a scale, stored as a tensor of its own; here the two are joined and parted."""

import math
from dataclasses import replace

import numpy as np

from port.checkpoint.weights import Entries, Entry
from port.dtypes import FP8
from port.errors import CheckpointError
from port.io.checksums import bytes_of

_SCALES = ("weight_scale", "scale_weight")
# Only scaled files have these. They describe fp8 arithmetic on activations, which we never use.
_MARKERS = ("scaled_fp8", "scale_input", "input_scale", "comfy_quant")
# A scale stretches its layer to fill the type, up to 240 or 448 in E4M3 and 57344 in E5M2. Few layers that were
# merely cast have a weight this large, and never most of a network's.
_SCALED_PEAK = 100
_FP8_LIMITS = (240, 448, 57344)
_LAYERS_SAMPLED = 7


def join_scales(stored: Entries) -> Entries:
    """Moves each scale into the entry of its weight. A scale with no weight stays, to be reported as unknown."""
    entries = {name: entry for name, entry in stored.items() if name.rpartition(".")[2] not in _MARKERS}
    marked = len(entries) < len(stored)
    for name in list(entries):
        layer, _, kind = name.rpartition(".")
        weight = entries.get(f"{layer}.weight")
        if kind in _SCALES and weight and weight.scale is None:
            entries[f"{layer}.weight"] = replace(weight, scale=_fitted(name, entries.pop(name), weight))
    _require_every_scale(entries, marked)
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


def _require_every_scale(entries: Entries, marked: bool) -> None:
    """A file scales all the fp8 linear layers in its blocks or none. Elsewhere, only the values tell."""
    bare = [name for name, entry in entries.items() if entry.dtype in FP8 and entry.scale is None]
    layers = [name for name in bare if _is_layer(name, entries[name])]
    in_blocks = [name for name in layers if "block" in name and len(entries[name].shape) == 2]
    if in_blocks and any(entry.scale is not None for entry in entries.values()):
        name, evidence = in_blocks[0], "which the other layers have"
    elif in_blocks and marked:
        name, evidence = in_blocks[0], "though the file is marked as scaled"
    elif stretched := _mostly_stretched(layers, entries):
        name, evidence = stretched[0], "though its values fill the whole range of fp8, as scaled ones do"
    else:
        return
    raise CheckpointError(
        f"{entries[name].origin}: {name} is fp8 but lacks its weight_scale or scale_weight, {evidence}. "
        "A tool that merged or saved the file has dropped the scales. Use the file that it started from."
    )


def refuse_widened(entries: Entries) -> None:
    """Scaled layers that were then saved in a wider type, without their scales, all end at exactly fp8's limit."""
    if any(name.endswith(_SCALES) or entry.dtype in FP8 for name, entry in entries.items()):
        return
    layers = [name for name, entry in entries.items() if "block" in name and _is_layer(name, entry)]
    sample = sorted(layers, key=lambda name: entries[name].nbytes)[:_LAYERS_SAMPLED]
    stretched = [name for name in sample if np.abs(entries[name].load()).max() in _FP8_LIMITS]
    if 2 * len(stretched) > len(sample):
        raise CheckpointError(
            f"{entries[stretched[0]].origin}: {stretched[0]} and other layers end at fp8's limit, so they were "
            "scaled, and then saved in a wider type without their weight_scale. Use the file that it started from."
        )


def _is_layer(name: str, entry: Entry) -> bool:
    """Whether this is the weight of a product, and no table to look rows up in, whose values may well be large."""
    is_table = len(entry.shape) == 2 and name.endswith("embedding.weight")
    return name.endswith(".weight") and len(entry.shape) >= 2 and entry.nbytes > 0 and not is_table


def _mostly_stretched(layers: list[str], entries: Entries) -> list[str]:
    """Those of a sample of the layers that fill fp8's range, if most of them do."""
    sample = layers[:: max(1, len(layers) // _LAYERS_SAMPLED)]
    stretched = [name for name in sample if _SCALED_PEAK <= _peak(entries[name].load()) < math.inf]
    return stretched if 2 * len(stretched) > len(sample) else []


def _peak(values: np.ndarray) -> float:
    """The largest magnitude. Bits without their sign are in the same order, and far quicker to compare."""
    return float((bytes_of(values) & 0x7F).max(keepdims=True).view(values.dtype)[0])
