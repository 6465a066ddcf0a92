"""`compile`, `load` and the `Program` that they give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from port.compiler import saved
from port.compiler.host import Result
from port.compiler.overrides import Overrides, assemble, choose
from port.compiler.profile import Profile, Timed
from port.compiler.proof import Proof
from port.compiler.runs import Runner
from port.compiler.saved import Compiled
from port.compiler.weights import Weights
from port.errors import CheckpointError, GoldenError, InputError
from port.gpu import Device, open_device
from port.io import check_writable_folder
from port.io.ownership import PROGRAM
from port.io.paths import user_path
from port.numerics import Float

if TYPE_CHECKING:
    from torch import nn

Goldens = Path | Callable[[Path], None] | None  # a dump, or what writes one


def compile(
    model: "nn.Module",
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Float = "f16",
    device: Device | str | None = None,
    overrides: Overrides | None = None,
) -> "Program":
    """Ports `model`, in eval mode, for inputs of the shapes and types that `args` and `kwargs` have.

    Arguments that are not tensors are compiled in. At f16, products whose values on this example come near the end of
    f16's range stay in f32. `overrides` maps patterns over module paths to functions, each called as the module's
    `forward` is, with port tensors and with a `self` that holds the module's weights.
    """
    from port.compiler.capture import Source

    _check_precision(precision)
    source = Source(model, args, kwargs or {})
    compiled = source.capture(choose(overrides or {}, source.modules))
    chosen = choose(overrides or {}, (override.module for override in compiled.graph.overrides))
    return Program(compiled, precision, device, chosen, source.record)


def load(
    folder: str | Path,
    *,
    precision: Float | None = None,
    device: Device | str | None = None,
    overrides: Overrides | None = None,
) -> "Program":
    """The program that `Program.save` wrote. It needs no torch. Overrides are code, so they must be given again."""
    folder = user_path(folder)
    compiled, saved_at = saved.read(folder)
    _check_precision(precision or saved_at)
    chosen = choose(overrides or {}, (override.module for override in compiled.graph.overrides))
    goldens = folder / saved.GOLDENS if (folder / saved.GOLDENS).is_dir() else None
    return Program(compiled, precision or saved_at, device, chosen, goldens, folder)


class Program:
    """A compiled model. Call it as the model is called, with arrays or tensors. It returns port tensors."""

    def __init__(
        self,
        compiled: Compiled,
        precision: Float,
        device: Device | str | None,
        overrides: Overrides,
        goldens: Goldens,
        folder: Path | None = None,
    ) -> None:
        self.device = device if isinstance(device, Device) else open_device(device)
        self.precision: Float = precision if self.device.f16 else "f32"
        self._compiled, self._goldens, self._folder, self._saved_at = compiled, goldens, folder, precision
        self._scratch: TemporaryDirectory[str] | None = None
        with self._blaming_the_file():
            self._machine = assemble(compiled.graph, Weights(self.device, compiled.weights), self.precision, overrides)
            self._runner = Runner(compiled.graph, self._machine)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Results are nested as the model's. Arguments that the model updates in place are updated."""
        graph = self._compiled.graph
        names = [*graph.positional, *map(str, range(len(graph.positional), len(args)))]
        if twice := set(names[: len(args)]).intersection(kwargs):
            raise InputError(f"`{min(twice)}` is given both by place and by name.")
        given = list(graph.arguments.tensors(dict(zip(names, args, strict=False)) | kwargs))
        with self._blaming_the_file():
            return graph.result.build(iter(self._runner(given)))

    def example(self) -> dict[str, Any]:
        """The arguments that it was compiled with, by name, as tensors on its device."""
        arguments: dict[str, Any] = self._compiled.graph.arguments.build(iter(self._example_tensors()))
        return arguments

    def reset(self) -> None:
        """Puts back the buffers that the model updates from call to call."""
        self._runner.reset()

    def verify(self, only: str | Sequence[str] = ()) -> Proof:
        """Judges every module against PyTorch on the example, or those that match `only`. Print it, or `save` it."""
        goldens = self._dump()
        if goldens is None:
            raise GoldenError(f"{self._folder} was saved without goldens. Compile the model again, and verify that.")
        with self._blaming_the_file():
            only = [only] if isinstance(only, str) else only
            return Proof(self._compiled.graph, self._machine, self._compiled.example, goldens, only)

    def profile(self) -> Profile:
        """Times each dispatch of a call on the example."""
        runner, given = Runner(self._compiled.graph, self._machine), self._example_tensors()
        modules: dict[int, str] = {}  # by their first dispatch
        with self.device.lock, self._blaming_the_file():
            runner(given)
            with self.device.profile() as timings:
                runner(given, enter=lambda module: modules.__setitem__(len(timings), module))
        module, dispatches = self._compiled.graph.root.module, []
        for place, timing in enumerate(timings):
            module = modules.get(place) or module
            dispatches.append(Timed(module, timing.label, timing.seconds))
        return Profile(dispatches)

    def save(self, folder: str | Path, *, goldens: bool = True) -> None:
        """For `port.load`. With `goldens`, PyTorch's results on the example go with it, so that it can be verified."""
        check_writable_folder(user_path(folder), PROGRAM)
        saved.save(user_path(folder), self._compiled, self._saved_at, self._dump() if goldens else None)

    def _example_tensors(self) -> list[Result]:
        pairs = zip(self._compiled.example, self._compiled.graph.inputs, strict=True)
        return [Result.of(self.device.upload(array), slot.dtype) for array, slot in pairs]

    def _dump(self) -> Path | None:
        if callable(self._goldens):
            self._scratch = TemporaryDirectory(prefix="worldport-", ignore_cleanup_errors=True)
            self._goldens(Path(self._scratch.name))
            self._goldens = Path(self._scratch.name)
        return self._goldens

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        """Each op checks its shapes before it dispatches, and that is how a graph that was tampered with shows."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError) as error:
            if self._folder is None or self._compiled.graph.overrides:
                raise
            raise CheckpointError(f"{self._folder} holds a damaged graph ({error!r}). Compile it again.") from error


def _check_precision(precision: str) -> None:
    if precision not in ("f16", "f32"):
        raise InputError(f"A model cannot be compiled at the precision {precision!r}; choose f16 or f32.")
