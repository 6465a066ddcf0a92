"""One world and the page that plays it. All of this runs in the server's event loop.

A chunk is made only when the page asks for one, so the world waits for a page that is paused, hidden, slow or gone.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from port.errors import InputError
from port.models.lingbot.config import FPS
from port.play.game import Game, Picture
from port.play.model import Made, Model, ModelError
from port.play.recorder import Recorder
from port.play.recording import Recording
from port.play.restart import Run
from port.play.steering import Steering
from port.play.viewer import Viewer

_ONE_PLACE = "This small model knows one place, and blurs other pictures into it. Example goes back there."

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, game: Game, model: Model, recorder: Recorder, run: Run) -> None:
        self.steering, self.recorder, self.run = Steering(), recorder, run
        self.viewer: Viewer | None = None
        self.picture = self._given = None if game.picture is None else game.prepare("given", game.picture)
        self._game, self._model, self._prompt = game, model, game.prompt
        self._recording = Recording(recorder, lambda failure: self.note(failure or self._note))
        self._latest: Made | None = None
        self._resets = 0
        self._started = self._paused = False
        self._error = self._note = ""
        self._stirred = asyncio.Event()
        self._reading = asyncio.Lock()

    def stir(self) -> None:
        self._stirred.set()

    def attach(self, viewer: Viewer) -> None:
        """The newest page plays."""
        self.viewer = viewer
        self.steering.release()
        if self.picture:
            viewer.post_still(self.picture.poster if self._latest is None else self._latest.frames[-1])
        self.publish()

    async def detach(self, viewer: Viewer) -> None:
        if viewer is self.viewer:
            self.viewer = None
            self.steering.release()
            await self._recording.finish_file()

    def reset(self) -> None:
        if self.picture:
            self._start_from(self.picture)

    def show_example(self) -> None:
        if not (example := self._game.example):
            return
        try:
            picture = self._game.prepare("example", example.picture)
        except InputError as error:  # --max-area may be too small for its shape
            self.note(str(error))
        else:
            self._prompt, self._note = example.prompt, ""
            self._start_from(picture)

    async def set_picture(self, file: bytes) -> None:
        """Start again from this file. One that cannot be used raises `InputError` and leaves the world as it is."""
        async with self._reading:
            self.note("")
            self._start_from(await asyncio.to_thread(self._game.read_upload, file))
            if self._game.trained.size:
                self.note(f"{self._note} {_ONE_PLACE}".strip())

    def set_prompt(self, prompt: str) -> None:
        self._prompt = prompt
        self.note("")

    def set_quality(self, quality: str, precision: str, measure_again: bool) -> bool:
        """Whether there is such a choice. The world begins again, since its frames may get another size."""
        if not (self._game.ladder and self._game.ladder.ask(quality, precision, measure_again)):
            return False
        self.note("")
        self.reset()
        return True

    def set_paused(self, paused: bool) -> None:
        """Kept for the next page. It is the page that stops asking for chunks."""
        self._paused = paused
        self.publish()

    async def set_recording(self, on: bool) -> None:
        """A recording begins with the newest chunk, which a slow model leaves on the screen for a long time."""
        if on == self._recording.on:
            return
        self._recording.on = on
        self.note("")
        if not on:
            await self._recording.finish_file()
        elif self._latest is not None:
            self._recording.write(self._latest)

    def note(self, message: str) -> None:
        self._note = message
        self.publish()

    def publish(self) -> None:
        if self.viewer:
            self.viewer.post_state(self._constants() | self._state())

    async def play(self) -> None:
        while True:
            await self._until(self._wanted)
            resets = self._resets
            try:
                await self._advance(resets)
            except ModelError as error:
                logger.warning("The world stopped. %s", error)
                if resets == self._resets:
                    self._error, self._started = str(error), False
            self.publish()

    async def close(self) -> None:
        """Complete the recording. `play` must have been cancelled."""
        await self._recording.close()

    def _wanted(self) -> bool:
        return bool(self.viewer and self.viewer.hungry and self.picture and not self._error)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._stirred.clear()
            await self._stirred.wait()

    async def _advance(self, resets: int) -> None:
        """One piece of GPU work. Its result is dropped if there has been a reset meanwhile."""
        if not self._started:
            assert self.picture
            await self._model.start(self._game.begin, self.picture.pixels, self._prompt)
            self._started = resets == self._resets
        elif self._model.prompt != self._prompt:
            await self._model.set_prompt(self._prompt)
        else:
            await self._make_chunk(resets)

    async def _make_chunk(self, resets: int) -> None:
        made = await self._model.step(self.steering.take(self._model.next_moves))
        await self._recording.catch_up()
        await self._until(lambda: self._wanted() or resets != self._resets)
        if self.viewer and resets == self._resets:
            self._latest = made
            self.viewer.post_chunk(made.frames, made.seconds)
            self._recording.write(made)
            self.steering.mark_shown()

    def _start_from(self, picture: Picture) -> None:
        self.picture, self._latest = picture, None
        self._resets += 1
        self._started, self._error = False, ""
        self.steering.restart()
        if self.viewer:
            self.viewer.post_still(picture.poster)
        self.publish()
        self.stir()

    def _constants(self) -> dict[str, Any]:
        game = self._game
        return {
            "name": game.name,
            "fps": FPS,
            "looks": game.trained.looks,
            "example": game.example is not None,
            "given": {"prompt": game.prompt, "picture": self._given and self._given.checksum},
            "successor": self.run.successor.model_dump(),
        }

    def _state(self) -> dict[str, Any]:
        return {
            "status": self._status(),
            "paused": self._paused,
            "error": self._error,
            "note": self._note,
            "prompt": self._prompt,
            "picture": self.picture and {"source": self.picture.source, "checksum": self.picture.checksum},
            "quality": self._game.ladder and self._game.ladder.describe(),
            "queued": self.steering.queued,
            "recording": self._recording.on,
            "recorded": self.recorder.frames / FPS,
            "recordings": [{"name": name, "seconds": frames / FPS} for name, frames in self.run.recordings.items()],
        }

    def _status(self) -> str:
        if self.picture is None:
            return "empty"
        if self._error:
            return "failed"
        return "starting" if self._latest is None else "running"
