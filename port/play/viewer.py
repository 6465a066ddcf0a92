"""What is on its way to one page. There is room for one message of each kind, so a slow page holds no more memory.

The server sends JSON: `state`; `chunk`, followed by `frames` pictures as binary messages; and `still`, followed by one
picture that replaces all that the page has yet to show.
"""

import asyncio
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from aiohttp import web
from PIL import Image

_LOSSLESS_PIXELS = 256 * 160  # the page enlarges such a frame so much that JPEG's blocks would show
_JPEG_QUALITY = 88


class Viewer:
    """`tab` is the page's name for itself. `on_hunger` is called when the viewer may have become `hungry`."""

    def __init__(self, socket: web.WebSocketResponse, tab: str, on_hunger: Callable[[], None]) -> None:
        self.socket, self.tab, self._on_hunger = socket, tab, on_hunger
        self._asked = False
        self._state: dict[str, Any] | None = None
        self._still: np.ndarray | None = None
        self._chunk: tuple[np.ndarray, float] | None = None
        self._posted = asyncio.Event()
        self.dismissal: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    @property
    def hungry(self) -> bool:
        """Whether the page has asked for a chunk that has not been made."""
        return self._asked and self._chunk is None

    def ask(self) -> None:
        self._asked = True
        self._on_hunger()

    def dismiss(self, code: int) -> None:
        """Have the connection closed, with this code."""
        if not self.dismissal.done():
            self.dismissal.set_result(code)

    def post_state(self, state: dict[str, Any]) -> None:
        self._state = state
        self._posted.set()

    def post_still(self, picture: np.ndarray) -> None:
        self._still, self._chunk = picture, None
        self._posted.set()

    def post_chunk(self, frames: np.ndarray, seconds: float) -> None:
        """`seconds` is how long the model took."""
        self._chunk = frames, seconds
        self._posted.set()

    async def deliver(self) -> None:
        """Send whatever is posted, until the connection is lost."""
        try:
            while await self._posted.wait():
                await self._send_next()
        except ConnectionError:
            return

    async def _send_next(self) -> None:
        if self._state is not None:
            state, self._state = self._state, None
            await self.socket.send_json({"type": "state", **state})
        elif self._still is not None:
            still, self._still = self._still, None
            await self.socket.send_json({"type": "still"})
            await self._send_picture(still)
        elif self._chunk is not None:
            (frames, seconds), self._chunk, self._asked = self._chunk, None, False
            await self.socket.send_json({"type": "chunk", "frames": len(frames), "seconds": seconds})
            for frame in frames:
                await self._send_picture(frame)
        else:
            self._posted.clear()

    async def _send_picture(self, pixels: np.ndarray) -> None:
        await self.socket.send_bytes(await asyncio.to_thread(_encoded, pixels))


def _encoded(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    if image.width * image.height <= _LOSSLESS_PIXELS:
        image.save(file, "PNG", compress_level=1)
    else:
        image.save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()
