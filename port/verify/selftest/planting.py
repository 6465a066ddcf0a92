"""Ways to put a fault into the port from outside, for as long as a `with` block lasts.

The port knows nothing of this. A fault that no longer fits the code raises `StaleFaultError`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import numpy as np

from port.checkpoint import Checkpoint, Weights
from port.gpu import Device, shaders


class StaleFaultError(Exception):
    """The code that a fault changes is gone, or never ran."""


class Plant(Protocol):
    def planted(self, device: Device, checkpoint: Checkpoint) -> AbstractContextManager[Checkpoint]:
        """Yields the checkpoint to run."""


@dataclass(frozen=True, eq=False)
class InKernel:
    """Changes the dispatches of the kernels whose names start with `kernel`, and whose arguments include `when`.

    `edits` replace text in the rendered WGSL; `params` gives parameters in place of the caller's. In `when`, a tensor's
    name stands for whether it is given.
    """

    kernel: str
    edits: Mapping[str, str] = field(default_factory=dict)
    when: Mapping[str, object] = field(default_factory=dict)
    params: Callable[[], Mapping[str, float]] = dict

    @contextmanager
    def planted(self, device: Device, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        run, render, changed = Device.run, shaders.render, []

        def faulty_run(
            on: Device, kernel: str, grid: Any, tensors: Any, params: Any = None, given: Any = None, **options: Any
        ) -> None:
            params, given = dict(params or {}), dict(given or {})
            arguments = {name: tensor is not None for name, tensor in tensors.items()} | params | given
            if str(kernel).startswith(self.kernel) and self.when.items() <= arguments.items():
                changed.append(kernel)
                params |= self.params()
                given |= {"fault": self} if self.edits else {}  # a pipeline of its own: the sound one stays cached
            run(on, kernel, grid, tensors, params, given, **options)

        def faulty_render(kernel: str | Path, context: Mapping[str, object]) -> str:
            source = render(kernel, context)
            return self._edited(kernel, source) if "fault" in context else source

        # On the class: a dry device copies the attributes of the real one, and must keep its own `run`.
        with mock.patch.object(Device, "run", faulty_run), mock.patch.object(shaders, "render", faulty_render):
            yield checkpoint
        if not changed:
            raise StaleFaultError(f"{self.kernel} never ran with {dict(self.when)}.")

    def _edited(self, kernel: str | Path, source: str) -> str:
        for old, new in self.edits.items():
            if old not in source:
                raise StaleFaultError(f"{kernel} no longer holds `{old}`.")
            source = source.replace(old, new)
        return source


@dataclass(frozen=True)
class InWeights:
    """Replaces the tensor `name` of the DiT, text encoder or VAE by `change(tensor, all of that part's weights)`."""

    part: str
    name: str
    change: Callable[[np.ndarray, Weights], np.ndarray]

    @contextmanager
    def planted(self, device: Device, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        parts = checkpoint.parts
        weights = parts[self.part]
        if self.name not in weights:
            raise StaleFaultError(f"The {self.part} weights have no {self.name}.")
        sound = weights[self.name]
        parts[self.part] = {**weights, self.name: self.change(sound, weights).astype(sound.dtype)}
        yield replace(checkpoint, dit=parts["dit"], text=parts["text"], vae=parts["vae"])


@dataclass(frozen=True)
class InLogic:
    """Replaces a function of a class or module by `faulty(the sound function, *its arguments)`."""

    owner: object
    name: str
    faulty: Callable[..., object]

    @contextmanager
    def planted(self, device: Device, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        sound, calls = getattr(self.owner, self.name, None), []
        if sound is None:
            raise StaleFaultError(f"{self.owner} has no {self.name}.")

        def function(*args: object, **kwargs: object) -> object:
            calls.append(self.name)
            return self.faulty(sound, *args, **kwargs)

        with mock.patch.object(self.owner, self.name, function):
            yield checkpoint
        if not calls:
            raise StaleFaultError(f"{self.name} of {self.owner} was never called.")


@dataclass(frozen=True)
class Fault:
    """The verifier's first failure must be `module`, in `stage`, and have the `cause` if one is given."""

    name: str
    stage: str
    module: str
    cause: str | None
    plant: Plant
