"""A checkpoint is a set of named networks. Each model's folder declares how its own is found and read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from port.checkpoint.fp8 import join_scales
from port.checkpoint.names import Naming, renamed
from port.checkpoint.shapes import Shapes, checked
from port.checkpoint.weights import Entries, LazyWeights, Weights

Config = TypeVar("Config")
Stated = Mapping[str, Any]  # what a config.json or a manifest says of a network


@dataclass(frozen=True)
class Component(Generic[Config]):
    """One kind of network. Its config is a dataclass, which the manifest stores field for field."""

    kind: str  # stored in the manifest
    title: str  # what messages call it
    naming: Naming
    sizes: Callable[[Entries, object, Stated], Config]  # from the tensors' shapes; the second argument is their file
    shapes: Callable[[Config], Shapes]
    folders: tuple[str, ...]  # where releases keep it
    file_pattern: str  # what the name of a file has in it, in lower case, if it lies elsewhere
    optional: bool = False  # a checkpoint is whole without it, and has the same fingerprint with it

    def read(self, stored: Entries, where: object, stated: Stated | None = None) -> "Network[Config]":
        """A complete, well-formed network, under its model's own names. Anything else is an error."""
        entries = join_scales(renamed(stored, self.naming))
        config = self.sizes(entries, where, stated or {})
        return Network(self, config, LazyWeights(checked(entries, self.shapes(config), where)))


@dataclass(frozen=True)
class Network(Generic[Config]):
    component: Component[Config]
    config: Config
    weights: Weights


Components = Mapping[str, Component[Any]]
Networks = Mapping[str, Network[Any]]
