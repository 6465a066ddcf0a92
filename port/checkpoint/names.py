"""Turns the tensor names of wrappers, training scripts and other libraries into a model's own."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from port.checkpoint.weights import Entries, Entry
from port.errors import CheckpointError

Rules = Mapping[str, str | Callable[[re.Match[str]], str]]

_WRAPPERS = r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
# What training scripts save beside a network, down to the other networks of a distillation.
_TRAINING_STATE = re.compile(
    r"(^|[._])(optimizers?|optim|opt|schedulers?|scaler|rng|random_states?|callbacks|loops|metrics"
    r"|critic|discriminator|teacher|fake_score|real_score)([._]|$)"
)


@dataclass(frozen=True)
class Naming:
    """Three regular expressions, or sets of them, that describe a network's names."""

    anchor: str  # how most names start; whatever stands before it is a wrapper's prefix
    rules: Rules = field(default_factory=dict)  # substitutions, applied in order
    unused: str | None = None  # how the names start of tensors that come with the network but are no part of it


def renamed(stored: Entries, naming: Naming) -> Entries:
    """The tensors under the model's names. A name that no rule knows stays as it is."""
    entries: Entries = {}
    originals: dict[str, str] = {}
    for original, name in _unwrapped(stored, naming.anchor).items():
        if naming.unused and re.match(naming.unused, name):
            continue
        for pattern, replacement in naming.rules.items():
            name = re.sub(pattern, replacement, name)
        entry = stored[original]
        if name in entries and not _same_bytes(entries[name], entry):  # tied embeddings are the same
            raise CheckpointError(
                f"{entry.origin} holds two different tensors for {name}: {originals[name]} and {original}. If it has "
                "two copies of the network, such as the trained one and its EMA, save the one you mean by itself."
            )
        entries[name], originals[name] = entry, original
    return entries


def _unwrapped(stored: Entries, anchor: str) -> dict[str, str]:
    """Each stored name, and what is left of it without wrappers. The state of a training run is left out."""
    names = [name for name in stored if not _TRAINING_STATE.search(name)]
    prefixes = _prefixes(names, anchor)
    unwrapped = {}
    for name in names:
        prefix = next((prefix for prefix in prefixes if name.startswith(prefix)), None)
        if prefix is not None or len(stored[name].shape) > 1:  # numbers outside the network are steps or losses
            unwrapped[name] = re.sub(_WRAPPERS, "", name.removeprefix(prefix or ""))
    return unwrapped


def _prefixes(names: list[str], anchor: str) -> list[str]:
    """The prefix of each copy of the network, longest first."""
    counts = Counter(match[1] for name in names if (match := re.match(rf"(|.*?\.)(?:{anchor})", name)))
    most = max(counts.values(), default=0)
    return sorted((prefix for prefix in counts if 2 * counts[prefix] > most), key=len, reverse=True) or [""]


def _same_bytes(first: Entry, second: Entry) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    rows = zip(np.atleast_2d(first.load()), np.atleast_2d(second.load()), strict=True)  # an embedding is gigabytes
    return all(one.tobytes() == other.tobytes() for one, other in rows)
