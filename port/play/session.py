"""One world and the page that plays it. All of this runs in the server's event loop.

A chunk is made only when the page asks for one, so the world waits for a page that is paused, hidden, slow or gone.
"""

import asyncio
import io
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from port.config import FPS, Settings
from port.io.image import read_image
from port.models.lingbot.inputs.clip import frames_for, plan_clip
from port.play.model import Begin, Model, ModelError
from port.play.recorder import Recorder
from port.play.steering import Steering
from port.play.viewer import Viewer

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Game:
    """What there is to play. Without a `picture`, the page asks for one."""

    name: str
    begin: Begin
    settings: Settings
    picture: np.ndarray | None
    prompt: str


def frame_size(picture: np.ndarray, settings: Settings) -> tuple[int, int]:
    """The height and width of a world that starts from `picture`, if one can."""
    frames = frames_for(0, settings)
    clip = plan_clip(picture.shape[0], picture.shape[1], frames, replace(settings, frames=frames))
    return clip.height, clip.width


class _Upload(io.BytesIO):
    def __str__(self) -> str:
        return "That file"  # in the image reader's messages


class Session:
    def __init__(self, game: Game, model: Model, recorder: Recorder) -> None:
        self.steering, self.recorder = Steering(), recorder
        self.viewer: Viewer | None = None
        self._game, self._model = game, model
        self._picture, self._prompt = game.picture, game.prompt
        self._still = None if game.picture is None else self._poster(game.picture)
        self._latest: np.ndarray | None = None  # the newest chunk's frames
        self._resets = 0
        self._started = self._recording = False
        self._error = self._note = ""
        self._stirred = asyncio.Event()
        self._reading = asyncio.Lock()
        self._disk = ThreadPoolExecutor(1, "recorder")
        self._written: asyncio.Future[str] | None = None

    def stir(self) -> None:
        self._stirred.set()

    def attach(self, viewer: Viewer) -> None:
        """The newest page plays."""
        self.viewer = viewer
        self.steering.release()
        if self._still is not None:
            viewer.post_still(self._still)
        self._publish()

    async def detach(self, viewer: Viewer) -> None:
        if viewer is self.viewer:
            self.viewer = None
            self.steering.release()
            await self._on_disk(self.recorder.finish)

    def reset(self) -> None:
        if self._picture is not None:
            self._show_anew(self._picture, self._poster(self._picture))

    async def set_picture(self, data: bytes) -> None:
        """Start again from this file. One that cannot be used raises `InputError` and leaves the world as it is."""
        async with self._reading:
            self.note("")
            picture = await asyncio.to_thread(read_image, _Upload(data))
            self._show_anew(picture, await asyncio.to_thread(self._poster, picture))

    def set_prompt(self, prompt: str) -> None:
        self._prompt = prompt
        self.note("")

    async def set_recording(self, recording: bool) -> None:
        """A recording begins with the newest chunk, which a slow model leaves on the screen for a long time."""
        if recording == self._recording:
            return
        self._recording = recording
        self.note("")
        if not recording:
            await self._on_disk(self.recorder.finish)
        elif self._latest is not None:
            await self._on_disk(partial(self.recorder.write, self._latest))

    def note(self, message: str) -> None:
        self._note = message
        self._publish()

    async def run(self) -> None:
        while True:
            await self._until(self._wanted)
            resets = self._resets
            try:
                await self._advance(resets)
            except ModelError as error:
                logger.warning("The world stopped. %s", error)
                if resets == self._resets:
                    self._error, self._started = str(error), False
            self._publish()

    async def close(self) -> None:
        """Complete the recording. `run` must have been cancelled."""
        self._recording = False
        await self._on_disk(self.recorder.finish)
        self._disk.shutdown()

    def _wanted(self) -> bool:
        return bool(self.viewer and self.viewer.hungry and self._picture is not None and not self._error)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._stirred.clear()
            await self._stirred.wait()

    async def _advance(self, resets: int) -> None:
        """One piece of GPU work. Its result is dropped if there has been a reset meanwhile."""
        if not self._started:
            assert self._picture is not None
            await self._model.start(self._game.begin, self._picture, self._prompt)
            self._started = resets == self._resets
            self.steering.restart()
        elif self._model.prompt != self._prompt:
            await self._model.set_prompt(self._prompt)
        else:
            frames, seconds = await self._model.step(self.steering.take(self._model.next_moves))
            if self._written:
                await self._written  # so that a slow disk holds the world back, and frames do not pile up
            await self._until(lambda: self._wanted() or resets != self._resets)
            if self.viewer and resets == self._resets:
                self._latest, self._still = frames, frames[-1]
                self.viewer.post_chunk(frames, seconds)
                if self._recording:
                    self._written = self._on_disk(partial(self.recorder.write, frames))

    def _poster(self, picture: np.ndarray) -> np.ndarray:
        """What the page shows until there are frames."""
        height, width = frame_size(picture, self._game.settings)
        return np.asarray(Image.fromarray(picture).resize((width, height), reducing_gap=2))

    def _show_anew(self, picture: np.ndarray, poster: np.ndarray) -> None:
        self._picture, self._still, self._latest = picture, poster, None
        self._resets += 1
        self._started, self._error = False, ""
        if self.viewer:
            self.viewer.post_still(poster)
        self._publish()
        self.stir()

    def _on_disk(self, work: Callable[[], None]) -> asyncio.Future[str]:
        """Queue work for the recorder. It is done even if the caller is cancelled."""
        future = asyncio.get_running_loop().run_in_executor(self._disk, _failure_of, work)
        future.add_done_callback(self._after_disk)
        return asyncio.shield(future)

    def _after_disk(self, future: asyncio.Future[str]) -> None:
        if failure := future.result():
            logger.warning("%s", failure)
            self._recording, self._note = False, failure
        self._publish()

    def _publish(self) -> None:
        if not self.viewer:
            return
        finished = [{"name": video.path.name, "seconds": video.frames / FPS} for video in self.recorder.finished]
        self.viewer.post_state(
            {
                "name": self._game.name,
                "fps": FPS,
                "status": self._status(),
                "error": self._error,
                "note": self._note,
                "prompt": self._prompt,
                "recording": self._recording,
                "recorded": self.recorder.frames / FPS,
                "recordings": finished,
            }
        )

    def _status(self) -> str:
        if self._picture is None:
            return "empty"
        if self._error:
            return "failed"
        return "starting" if self._latest is None else "running"


def _failure_of(work: Callable[[], None]) -> str:
    try:
        work()
    except Exception as error:  # the encoder has errors of its own, and none may end the world
        return " ".join([f"The recording stopped. {error}", *getattr(error, "__notes__", [])])
    return ""
