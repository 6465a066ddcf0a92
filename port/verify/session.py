"""What a replay works with: the dump, the device and the checkpoint's networks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property

from port.checkpoint import Checkpoint
from port.config import Precision, Settings, float_type
from port.errors import CheckpointError, GoldenError, InputError, PortError
from port.gpu import Device, Tensor, open_device
from port.models.lingbot.checkpoint.opening import open_checkpoint, open_seeded
from port.models.lingbot.inputs.clip import check_settings
from port.models.lingbot.networks.block import Block
from port.models.simulation import Networks
from port.nn.loader import Loader
from port.nn.monitor import Monitor
from port.verify import int8
from port.verify.dump import Call, Dump, Golden
from port.verify.patterns import matcher, with_contents
from port.verify.reader import damaged
from port.verify.stage import AnyStage, Check, ModelStage, Target
from port.verify.tolerances import Limit, Mode, nominal


class NotRecordedError(PortError):
    """A replay needs the call of a module that the dump lacks."""


class Tap(Monitor):
    """Lets a replay see the output of each large layer inside one of the port's own chains."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._heard: dict[str, Tensor] | None = None

    def watch(self, path: str, output: Tensor) -> Tensor:
        if self._heard is not None:
            self._heard[path] = output
        return output

    @contextmanager
    def listening(self) -> Iterator[dict[str, Tensor]]:
        self._heard = {}
        try:
            yield self._heard
        finally:
            self._heard = None


class Session:
    """`only`, if not empty, are the patterns of the modules to replay."""

    def __init__(
        self, dump: Dump, target: Target, checkpoint: Checkpoint | None = None, only: Sequence[str] = ()
    ) -> None:
        self.dump, self.target, self.only = dump, target, only
        self.wants = matcher(with_contents(only or ["*"]))
        self.tap = Tap(target.device)
        self.lacking: set[str] = set()
        self._checkpoint = checkpoint
        self._blocks: dict[str, Block] = {}

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._checkpoint is not None, "only a ModelStage has a checkpoint"
        return self._checkpoint

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.checkpoint, self.target.device, self.target.run_precision, self.tap)

    @cached_property
    def settings(self) -> Settings:
        """Those of the dump's run; for a recording that does not state them, the checkpoint's."""
        try:
            given = self.dump.run.get("settings") or asdict(self.checkpoint.defaults)
            settings = Settings(**given | {"timestep_indices": tuple(given["timestep_indices"])})
            check_settings(settings)
        except (TypeError, KeyError, InputError) as error:
            raise damaged(self.dump.path, f"its settings: {error}") from error
        return settings

    @property
    def dit_weights(self) -> Loader:
        return self.networks.loader(self.checkpoint.dit)

    def block(self, module: str) -> Block:
        """The DiT block that a module such as `blocks.3.ffn` lies in, loaded by itself."""
        path = block_of(module)
        if path not in self._blocks:
            if not self.dit_weights.has(f"{path}.modulation"):
                raise GoldenError(
                    f"{self.dump.path} holds {path}, which {self.checkpoint.name} lacks. Give --checkpoint."
                )
            self._blocks[path] = Block(self.dit_weights.at(path), self.checkpoint.config.dit)
        return self._blocks[path]

    def calls(self, *patterns: str, distinct: bool = False) -> list[Call]:
        """The stored calls that match and concern `only`. `distinct` drops those whose first input was seen before."""
        calls = [call for call in self.dump.matching(*patterns) if call.inputs and call.outputs]
        calls = [call for call in calls if self._concerns(call)]
        firsts = {(call.module, id(call.input.array)): call for call in reversed(calls)}
        return list(firsts.values())[::-1] if distinct else calls

    def each(
        self, replay: Callable[["Session", Call], Iterator[Check]], *patterns: str, distinct: bool = False
    ) -> Iterator[Check]:
        """Replays the calls that `calls` gives."""
        for call in self.calls(*patterns, distinct=distinct):
            with self.as_far_as_recorded():
                yield from replay(self, call)

    @contextmanager
    def as_far_as_recorded(self) -> Iterator[None]:
        """A recording that left out a module loses only the checks that need it. Our own dumps must be whole."""
        try:
            yield
        except NotRecordedError as error:
            if self.dump.model:
                raise
            self.lacking.add(str(error))

    def beside(self, call: Call, module: str) -> Call | None:
        """The call of another module in the same pass through the network, if it is stored."""
        return self.dump.call(module, call.index)

    def rounds_to_int8(self, module: str, mode: Mode = "isolated") -> bool:
        return self.target.int8 and int8.reaches(module, mode)

    def limit(self, golden: Golden, mode: Mode = "isolated", module: str | None = None) -> Limit:
        """`module` is the one that computes the tensor, if not the golden's own."""
        limit = golden.limit(self.target.precision, mode)
        quantized = self.rounds_to_int8(module or golden.call.module, mode)
        return limit.at_least(int8.limit(golden, mode)) if quantized else limit

    def limit_over(self, golden: Golden, mode: Mode = "isolated") -> Limit:
        """For a kernel that fuses several modules, whose noise was measured only one by one."""
        least = int8.nominal(mode) if self.rounds_to_int8(golden.call.module, mode) else None
        return self.limit(golden, mode).at_least(least or nominal(self.target.precision, mode))

    def _concerns(self, call: Call) -> bool:
        """Kernels fuse modules of one block, so a block is replayed for any module in it; the runner drops the rest."""
        scope = block_of(call.module)
        return not self.only or scope in self._wanted_scopes or any(self.wants(part.module) for part in call.inside())

    @cached_property
    def _wanted_scopes(self) -> set[str]:
        return {block_of(module) for module in self.dump.modules if self.wants(module)}

    def describe(self) -> dict[str, str]:
        checkpoint = {"checkpoint": self._checkpoint.name} if self._checkpoint else {}
        return {"goldens": str(self.dump.path), **checkpoint, **self.target.describe()}


def block_of(module: str) -> str:
    return ".".join(module.split(".")[:2])


def open_session(
    dump: Dump,
    stages: Sequence[AnyStage],
    source: str | None = None,
    assets: str | None = None,
    device: str | None = None,
    runtime: str = "auto",
    precision: Precision = "f16",
    only: Sequence[str] = (),
) -> Session:
    """Opens the checkpoint if a stage needs it, and the device with its guards on."""
    for pattern in only:
        if not dump.matching(*with_contents([pattern])):
            raise GoldenError(f"{dump.path} holds no module {pattern}. Check the name, or dump it with --blocks.")
    needed = any(isinstance(stage, ModelStage) for stage in stages)
    checkpoint = _open_checkpoint_of(dump, source, assets) if needed else None
    return Session(dump, open_target(device, runtime, precision), checkpoint, only)


def open_target(device: str | None, runtime: str, precision: Precision) -> Target:
    opened = open_device(device, runtime, guarded=True)
    return Target(opened, float_type(precision) if opened.f16 else "f32", int8=precision == "int8")


def _open_checkpoint_of(dump: Dump, source: str | None, assets: str | None) -> Checkpoint:
    recorded = source is None and isinstance(dump.model.get("checkpoint"), str)
    if recorded:
        source, assets = dump.model["checkpoint"], assets or dump.model.get("assets")
    # A dump names no source for the built-in checkpoint, which in release 0.1.0 was the seeded one.
    seeded = source is None and assets is None and dump.model.get("name") == "synth-tiny"
    try:
        checkpoint = open_seeded() if seeded else open_checkpoint(source, assets)
    except CheckpointError as error:
        if recorded:
            error.add_note(f"{dump.path} was made from that checkpoint; if it has moved, give --checkpoint.")
        raise
    dumped = str(dump.model.get("fingerprint", checkpoint.fingerprint))
    if dumped != checkpoint.fingerprint:
        raise GoldenError(
            f"{dump.path} is stale: it was dumped from weights {dumped[:8]}, but {checkpoint.name} is "
            f"{checkpoint.fingerprint[:8]}. Run `port dump-goldens` on this checkpoint, or give the right --checkpoint."
        )
    return checkpoint
