"""Runs a batch's jobs on one device."""

import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from port.batch.tasks import Task
from port.errors import DeviceError, PortError
from port.models.lingbot.outputs import open_outputs
from port.models.lingbot.world import World

logger = logging.getLogger(__name__)


class Worker:
    """`options` are the arguments of its `World`, which keeps the weights and the encodings from job to job."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._world: World | None = None

    @property
    def world(self) -> World:
        self._world = self._world or World(**self._options)
        return self._world

    def run(self, task: Task, on_frames: Callable[[int], None] = lambda _: None) -> str:
        """Why the job failed, or "" if it did not. A failed job leaves no file. Raises if there is no usable device."""
        world = self.world
        try:
            rollout = world.run(task.request.read(world.checkpoint.example))
            with open_outputs(rollout.clip, rollout.recipe, task.video, task.latents, keep_partial=False) as (_, write):
                for chunk in rollout:
                    write(chunk)
                    on_frames(len(chunk.frames))
        except (PortError, OSError, MemoryError) as error:
            if isinstance(error, DeviceError):  # it may be lost, so the next job opens it anew
                self._world = None
            return str(error) or "The computer ran out of memory."
        except Exception as error:
            logger.warning("%s", traceback.format_exc())
            return f"This is a bug in worldport, and the details are above. {error!r}"
        return ""
