"""The live world, on the one thread that may use the GPU."""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from port.errors import PortError
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT
from port.models.lingbot.latents import LEAD_IN

if TYPE_CHECKING:
    from port.models.lingbot.live import Live

Result = TypeVar("Result")
Begin = Callable[[np.ndarray, str], "Live"]
"""Makes a live world from a picture and a prompt."""

logger = logging.getLogger(__name__)


class ModelError(PortError):
    """The world has ended. Holds only a message, so that nothing of the GPU's reaches another thread."""


class Made(NamedTuple):
    """A chunk, with what a recording that begins at it needs."""

    frames: np.ndarray
    seconds: float  # that the model took
    latents: np.ndarray
    earlier: tuple[np.ndarray, ...]  # the latents of the last chunks before it; none in a world's first
    recipe: dict[str, Any]


class Model:
    """Has its thread from the start, so that the device can be opened there too, with `run`."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "gpu")
        self._live: Live | None = None
        self._earlier: tuple[np.ndarray, ...] = ()
        self._recipe: dict[str, Any] = {}
        self.prompt = ""
        self.next_moves = 0  # latent frames that the next chunk can be steered in

    def run(self, work: Callable[[], Result]) -> Result:
        return self._thread.submit(work).result()

    async def start(self, begin: Begin, picture: np.ndarray, prompt: str) -> None:
        def work() -> None:
            self._live = None  # first, or the GPU would hold two worlds
            self._live, self.prompt = begin(picture, prompt), prompt
            self._earlier, self._recipe = (), self._live.recipe

        await self._call(work)

    async def set_prompt(self, prompt: str) -> None:
        def work() -> None:
            assert self._live
            self._live.prompt = self.prompt = prompt

        await self._call(work)

    async def step(self, moves: np.ndarray) -> Made:
        """The chunk that `next_moves` relative poses lead to."""

        def work() -> Made:
            assert self._live
            poses = moves if self._live.index else np.concatenate([np.eye(4, dtype=moves.dtype)[None], moves])
            recipe = self._recipe | {"prompt": self.prompt, "first_chunk": self._live.index}
            started = time.perf_counter()
            chunk = self._live.step(poses=poses)
            made = Made(chunk.frames, time.perf_counter() - started, chunk.latents, self._earlier, recipe)
            self._earlier = (*self._earlier, chunk.latents)[-math.ceil(LEAD_IN / len(poses)) :]
            return made

        return await self._call(work)

    def close(self, patience: float) -> bool:
        """Whether the thread ended within so many seconds. A chunk cannot be stopped halfway."""
        dropped = self._thread.submit(setattr, self, "_live", None)
        self._thread.shutdown(wait=False)
        return bool(wait([dropped], patience).done)

    async def _call(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._thread.submit(self._guarded, work))

    def _guarded(self, work: Callable[[], Result]) -> Result:
        try:
            result = work()
            self.next_moves = self._live.next_actions // FRAMES_PER_LATENT if self._live else 0
            return result
        except (PortError, OSError) as error:
            message = str(error)
        except MemoryError:
            message = "The computer ran out of memory. Close other programs, or give a smaller --max-area."
        except Exception as error:
            logger.warning("%s", traceback.format_exc())
            message = f"This is a bug in worldport, and the terminal has the details. {error!r}"
        self._live = None
        raise ModelError(message)
