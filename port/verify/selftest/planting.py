"""Ways to put a fault into the port from outside, for as long as a `with` block lasts.

The port knows nothing of this. A fault that no longer fits the code raises `StaleFaultError`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

from port.gpu import Device, Dispatch, shaders


class StaleFaultError(Exception):
    """The code that a fault changes is gone, or never ran."""


class Plant(Protocol):
    def planted(self, device: Device, checkpoint: Any) -> AbstractContextManager[Any]:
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
    def planted(self, device: Device, checkpoint: Any) -> Iterator[Any]:
        submit, render, changed = Device.submit, shaders.render, []

        def faulty_submit(on: Device, dispatch: Dispatch) -> None:
            params, defines = dict(dispatch.params), dict(dispatch.defines)
            arguments = {name: tensor is not None for name, tensor in dispatch.tensors.items()} | params | defines
            if str(dispatch.kernel).startswith(self.kernel) and self.when.items() <= arguments.items():
                changed.append(dispatch.kernel)
                params |= self.params()
                defines |= {"fault": self} if self.edits else {}  # a pipeline of its own: the sound one stays cached
            submit(on, replace(dispatch, params=params, defines=defines))

        def faulty_render(kernel: str | Path, context: Mapping[str, object]) -> str:
            source = render(kernel, context)
            return self._edited(kernel, source) if "fault" in context else source

        with mock.patch.object(Device, "submit", faulty_submit), mock.patch.object(shaders, "render", faulty_render):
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
class InLogic:
    """Replaces a function of a class or module by `faulty(the sound function, *its arguments)`."""

    owner: object
    name: str
    faulty: Callable[..., object]

    @contextmanager
    def planted(self, device: Device, checkpoint: Any) -> Iterator[Any]:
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
