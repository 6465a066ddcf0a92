"""A stage is declared once: `port dump-goldens` records its PyTorch side, and `port verify` replays its kernels."""

import pkgutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from port.config import Float, Precision
from port.errors import GoldenError
from port.gpu import Device, Tensor
from port.verify.dump import Call, Dump, Golden
from port.verify.tolerances import Limit, Mode

if TYPE_CHECKING:
    from port.verify.session import Session

_TAIL = 512


@dataclass(frozen=True)
class Target:
    """The device under test. `precision` is the type of the operands of products that `int8` does not quantise."""

    device: Device
    precision: Float
    int8: bool = False

    @property
    def run_precision(self) -> Precision:
        """As `--precision` names it."""
        return "int8" if self.int8 else self.precision

    def operand(self, array: np.ndarray) -> Tensor:
        """Uploads in f16 or f32, as the precision says."""
        return self._upload(array, np.float16 if self.precision == "f16" else np.float32)

    def f32(self, array: np.ndarray) -> Tensor:
        return self._upload(array, np.float32)

    def describe(self) -> dict[str, str]:
        adapter, kernels = self.device.adapter, self.device.kernels
        return {"device": f"{adapter.name} ({adapter.runtime}, {kernels} kernels)", "precision": self.run_precision}

    def _upload(self, array: np.ndarray, dtype: type[np.floating]) -> Tensor:
        """Behind the values lies another NaN than the guards'.

        A kernel that runs past the end of its input and its output alike would otherwise copy one guard onto the other.
        """
        padded = np.empty(array.size + _TAIL, dtype)
        padded[: array.size].reshape(array.shape)[...] = array
        padded[array.size :] = np.nan
        return self.device.upload(padded)[: array.size].reshape(*array.shape)


@dataclass(frozen=True)
class Case:
    """`inputs` draws named arrays from a seeded generator. Both sides get them, and `params`, as keywords.

    `precision` is for a kernel that has only one; `limit` takes the place of the earned limit.
    """

    name: str
    inputs: Callable[[np.random.Generator], Mapping[str, np.ndarray]]
    params: Mapping[str, Any] = field(default_factory=dict)
    precision: Float | None = None
    limit: Limit | None = None

    def draw(self, seed: int = 0) -> Mapping[str, np.ndarray]:
        return self.inputs(np.random.default_rng([seed, zlib.crc32(self.name.encode())]))


@dataclass(frozen=True)
class Check:
    """What a replay gave for one golden. `view` brings it to the golden's layout, if the two differ.

    `module` is the one to blame, if not the golden's own; `rows` leaves out the golden's padding.
    """

    golden: Golden
    got: Tensor | np.ndarray
    view: Callable[[np.ndarray], np.ndarray] | None = None
    mode: Mode = "isolated"
    limit: Limit | None = None
    label: str = ""
    module: str | None = None
    rows: int | None = None


@dataclass(frozen=True)
class Stage:
    """A stage that needs no checkpoint.

    `reference(**inputs, **params)` is PyTorch code, or "package.module:function", which spares `port verify` the import
    of torch. `kernel(target, **inputs, **params)` gets NumPy arrays. Both return a tensor, or a tuple or dict of them.
    """

    name: str
    reference: Callable[..., Any] | str
    kernel: Callable[..., Any]
    cases: Sequence[Case]

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = (
            pkgutil.resolve_name(self.reference) if isinstance(self.reference, str) else self.reference
        )
        return function

    def module(self, case: Case) -> str:
        return f"{self.name}/{case.name}"

    def is_in(self, dump: Dump) -> bool:
        return bool(dump.matching(f"{self.name}/*"))

    def replay(self, session: "Session") -> Iterator[Check]:
        calls = {call.module: call for call in session.calls(f"{self.name}/*")}
        for case in self.cases:
            call = calls.get(self.module(case))
            if call is None and session.only:
                continue
            if call is None or call.scalars.get("in.0") != repr(case.params):
                raise GoldenError(
                    f"{session.dump.path} is stale: the case {self.module(case)} is new or has changed. "
                    f"Run `port dump-goldens {self.name}` to refresh it."
                )
            yield from self._replay_case(session.target, case, call)

    def _replay_case(self, target: Target, case: Case, call: Call) -> Iterator[Check]:
        precision = case.precision or target.precision
        inputs = {golden.slot.removeprefix("in."): golden.array for golden in call.inputs}
        outputs = by_slot("out", self.kernel(target, **inputs, **case.params))
        for golden in call.outputs:
            if golden.slot not in outputs:
                raise ValueError(f"{call.module}: the kernel returned {', '.join(outputs)}, but not {golden.slot}")
            yield Check(golden, outputs[golden.slot], limit=case.limit or golden.limit(precision))


@dataclass(frozen=True)
class ModelStage:
    """A part of the checkpoint's model. `upstream` are the patterns of the modules whose calls `replay` needs.

    The first pattern names the part itself.
    """

    name: str
    upstream: Sequence[str]
    replay: Callable[["Session"], Iterator[Check]]

    def is_in(self, dump: Dump) -> bool:
        """A recording of someone else's model names no stages, so it goes by the first pattern."""
        stages = dump.run.get("stages")
        return self.name in stages if isinstance(stages, list) and dump.model else bool(dump.matching(self.upstream[0]))


AnyStage = Stage | ModelStage


def by_slot(slot: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if not isinstance(value, Mapping):
        return {slot: value}
    return {name: leaf for key, part in value.items() for name, leaf in by_slot(f"{slot}.{key}", part).items()}
