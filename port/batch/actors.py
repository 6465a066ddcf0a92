"""Runs a batch's jobs on Ray, with one actor a GPU. The job of an actor that dies goes to the next that is free."""

import logging
import subprocess
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray

from port.batch.cluster import cards
from port.batch.tasks import Task
from port.batch.worker import Worker
from port.errors import DeviceError, PortError
from port.gpu.adapters import Adapter

logger = logging.getLogger(__name__)

_TRIES = 3  # of a job, and of an actor's start
_NOT_SHARED = "The worker made it, but it is not here. All nodes need the same files and checkpoint at the same paths."

Notes = list[tuple[int, str]]


def card_for(gpu: str, found: Sequence[Adapter]) -> Adapter:
    """The adapter of Ray's GPU. Ray hides the others only from CUDA, and Vulkan may list them in another order."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader", f"--id={gpu}"]
        uuid = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.replace("-", "")
        for adapter in found:
            if adapter.hardware.vulkan_uuid and adapter.hardware.vulkan_uuid.hex() in uuid:
                return adapter
    return found[int(gpu) % len(found) if gpu.isdecimal() else 0]


class Actor(logging.Handler):
    """Each call gives why it failed, or "", and what was logged meanwhile."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._notes: Notes = []
        self._options = dict(options)
        self._worker = Worker(self._options)
        logging.getLogger("port").addHandler(self)
        logging.getLogger("port").setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self._notes.append((record.levelno, record.getMessage()))

    def run(self, task: Task | None) -> tuple[str, Notes]:
        """With no task, it opens the device and the checkpoint."""
        try:
            failure = self._worker.run(task) if task else self._open()
        except (PortError, OSError) as error:
            failure = str(error)
        notes, self._notes = self._notes, []
        return failure, notes

    def _open(self) -> str:
        if (gpus := ray.get_gpu_ids()) and (found := cards(self._options["runtime"])):
            self._options["device"] = card_for(str(gpus[0]), found).index
        logger.debug("Opened %s.", self._worker.world.checkpoint.name)
        return ""


@dataclass(frozen=True)
class _Call:
    actor: Any
    task: Task | None  # None while the actor starts, which takes until its GPU is free
    starts: int = 0


class Pool:
    """A cluster with no GPU gets one actor a node."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        self._options, self._size = options, gpus or sum(node["Alive"] for node in nodes)
        self._kind = ray.remote(num_cpus=0, num_gpus=min(gpus, 1), scheduling_strategy="SPREAD")(Actor)
        self._calls: dict[Any, _Call] = {}
        self._waiting: deque[Task] = deque()
        self._deaths: Counter[Task] = Counter()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, str]]:
        """Each task as it ends, with why it failed or ""."""
        self._waiting += tasks
        for _ in range(min(self._size, len(tasks))):
            self._start()
        while self._waiting or any(call.task for call in self._calls.values()):
            [done], _ = ray.wait(list(self._calls))
            call = self._calls.pop(done)
            try:
                failure, notes = ray.get(done)
            except ray.exceptions.RayError as error:
                yield from self._after_death(call, error)
                continue
            for level, message in notes:
                logger.log(level, "%s", message)
            if call.task:
                self._hand_out(call.actor)
                yield call.task, failure or ("" if call.task.is_finished() else _NOT_SHARED)
            elif failure:
                self._give_up(call.actor, failure)
            else:
                self._hand_out(call.actor)

    def _start(self, starts: int = 0) -> None:
        actor: Any = self._kind.remote(self._options)
        self._calls[actor.run.remote(None)] = _Call(actor, None, starts + 1)

    def _hand_out(self, actor: Any) -> None:
        """An actor with nothing to do gives up its GPU."""
        if self._waiting:
            task = self._waiting.popleft()
            self._calls[actor.run.remote(task)] = _Call(actor, task)
        else:
            ray.kill(actor)

    def _after_death(self, call: _Call, error: Exception) -> Iterator[tuple[Task, str]]:
        if call.starts == _TRIES:
            self._give_up(call.actor, str(error))
            return
        ray.kill(call.actor)
        self._start(call.starts)
        if task := call.task:
            self._deaths[task] += 1
            if self._deaths[task] == _TRIES:
                yield task, f"Its worker died {_TRIES} times; it may need more memory than there is. {error}"
            else:
                logger.warning("The worker of line %d died, so that job starts again.", task.line)
                self._waiting.appendleft(task)

    def _give_up(self, actor: Any, why: str) -> None:
        ray.kill(actor)
        if not self._calls:
            raise DeviceError(f"No worker on the Ray cluster could start: {why}")
        logger.warning("A worker could not start, so the others do its share: %s", why)
