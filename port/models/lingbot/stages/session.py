"""What the replay of LingBot-World's stages works with: the dump, the device and the checkpoint's networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from port.errors import CheckpointError, GoldenError, InputError
from port.gpu import Device, Tensor
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.clip import check_settings
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.block import Block
from port.models.lingbot.stages.traits import TRAITS
from port.nn.loader import Loader
from port.nn.monitor import Monitor
from port.verify import session
from port.verify.dump import Dump, Golden
from port.verify.reader import damaged
from port.verify.stage import Target
from port.verify.tolerances import Mode, Tolerance, nominal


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


class Session(session.Session):
    traits = TRAITS

    def __init__(self, dump: Dump, target: Target, checkpoint: Checkpoint, only: Sequence[str] = ()) -> None:
        super().__init__(dump, target, only)
        if target.int8 and lacks_int8_noise(dump):
            raise GoldenError(
                f"{dump.path} has no tolerances for int8: it is a recording. Verify it at f16 or f32, or dump the "
                "same run with `port dump-goldens`."
            )
        self.checkpoint, self.tap = checkpoint, Tap(target.device)
        self._blocks: dict[str, Block] = {}

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.checkpoint, self.target.device, self.target.run_precision, self.tap)

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.dump, self.checkpoint)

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

    def tolerance_over(self, golden: Golden, mode: Mode = "isolated") -> Tolerance:
        """For a kernel that fuses several modules, whose noise was measured only one by one."""
        return self.tolerance(golden, mode).at_least(nominal(self.target.precision, mode))

    def scope(self, module: str) -> str:
        return block_of(module)

    def describe(self) -> dict[str, str]:
        return {"goldens": str(self.dump.path), "checkpoint": self.checkpoint.name, **self.target.describe()}


def settings_of(dump: Dump, checkpoint: Checkpoint) -> Settings:
    """Those of the dump's run. What a recording does not state is the checkpoint's."""
    try:
        settings = Settings(**dump.run.get("settings", {})).over(checkpoint.defaults)
        check_settings(settings)
    except (TypeError, KeyError, InputError) as error:
        raise damaged(dump.path, f"its settings: {error}") from error
    return settings


def lacks_int8_noise(dump: Dump) -> bool:
    return not dump.model.get("quantized_noise") and bool(dump.matching("blocks.*", "rollout"))


def block_of(module: str) -> str:
    return ".".join(module.split(".")[:2])


def open_checkpoint_of(dump: Dump, source: str | None, assets: str | None) -> Checkpoint:
    recorded = source is None and isinstance(dump.model.get("checkpoint"), str)
    if recorded:
        source, assets = dump.model["checkpoint"], assets or dump.model.get("assets")
    try:
        checkpoint = open_checkpoint(source, assets)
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
