"""Times `port play` from a tap on a key to the first frame that it moves, through the real server and socket.

Another process stands in for the page: it decodes, paces and asks for chunks by the rules of page/player.js. It leaves
out only the browser's painting.
"""

import argparse
import asyncio
import io
import multiprocessing
import random
import statistics
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import aiohttp
import numpy as np
from PIL import Image

PERIOD, TICK = 1 / 16, 1 / 60  # of the video, and of a screen
SPARE_FRAMES, SPARE_TIME = 2, 1.15
WARM_UP = 8  # chunks, which fill the cache


class Page:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.socket = socket
        self.frames: deque[bool] = deque()  # decoded and not yet shown: whether each is the first that the key moves
        self.announced = self.chunk_frames = 0
        self.rates: list[float] = []
        self.asked_at: float | None = None
        self.delay = 0.0
        self.moved = asyncio.Event()

    async def receive(self) -> None:
        """The server lists a key as queued until it sends the chunk that has it."""
        queued = keyed = False
        while True:
            message = await self.socket.receive_json()
            if message["type"] == "state":
                if message["error"]:
                    raise SystemExit(message["error"])
                queued, keyed = bool(message["queued"]), keyed or (queued and not message["queued"])
            elif message["type"] == "still":
                await self.socket.receive_bytes()
            else:
                await self.receive_chunk(message["frames"], message["seconds"], keyed)
                keyed = False

    async def receive_chunk(self, count: int, seconds: float, keyed: bool) -> None:
        asked_at, self.asked_at = self.asked_at, None
        self.announced, self.chunk_frames = self.announced + count, count
        self.rates.append(count / seconds)
        for index in range(count):
            Image.open(io.BytesIO(await self.socket.receive_bytes())).load()
            self.frames.append(keyed and not index)
            if asked_at and not index:
                self.delay = time.perf_counter() - asked_at

    async def show(self) -> None:
        due = 0.0
        while True:
            await asyncio.sleep(TICK)
            if (now := time.perf_counter()) >= due and self.frames:
                due, self.announced = (due if now - due < PERIOD else now) + PERIOD, self.announced - 1
                if self.frames.popleft():
                    self.moved.set()
            lead = min(SPARE_TIME * self.delay / PERIOD, self.chunk_frames) + SPARE_FRAMES
            if self.asked_at is None and self.announced <= lead:
                self.asked_at = now
                await self.socket.send_json({"type": "more"})

    async def tap(self, times: int) -> list[float]:
        while len(self.rates) < WARM_UP:
            await asyncio.sleep(PERIOD)
        waits, chance = [], random.Random(0)
        for _ in range(times):
            await asyncio.sleep(chance.random() * self.chunk_frames * PERIOD)  # at any point of a chunk
            self.moved.clear()
            pressed = time.perf_counter()
            for keys in ("w", ""):
                await self.socket.send_json({"type": "keys", "keys": keys})
            await self.moved.wait()
            waits.append(time.perf_counter() - pressed)
        return waits


def visit(url: str, taps: int) -> tuple[list[float], float]:
    async def play() -> tuple[list[float], float]:
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{url}stream") as socket:
            page = Page(socket)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(page.receive()), group.create_task(page.show())]
                waits = await page.tap(taps)
                for task in tasks:
                    task.cancel()
            return waits, statistics.median(page.rates[WARM_UP:])

    return asyncio.run(play())


def main() -> None:
    from port.gpu import open_device
    from port.models.lingbot.bench import e2e
    from port.models.lingbot.config import Settings
    from port.models.lingbot.request import Request
    from port.play.access import listen
    from port.play.model import Model
    from port.play.opening import open_game
    from port.play.quality import Worlds
    from port.play.server import serving

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="1.3b")
    parser.add_argument("--runtime", default="auto")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--decoder", default="tiny")
    parser.add_argument("--quality", nargs="+", default=["fast", "balanced", "full"], help="auto is one too")
    parser.add_argument("--taps", type=int, default=16)
    flags = parser.parse_args()

    checkpoint = e2e.with_any_decoder(e2e.drawn(e2e.preset_checkpoint(flags.preset, True)), flags.decoder, None)
    model, picture = Model(), np.random.default_rng(0).integers(0, 256, (30, 52, 3), np.uint8)
    picture = np.asarray(Image.fromarray(picture).resize((832, 480)))
    worlds = Worlds(checkpoint, model.run(partial(open_device, None, flags.runtime)))
    print("| Quality | Precision | Frames a second | Key to frame, median | Least | Most |\n|---|---|---|---|---|---|")
    for quality in flags.quality:
        auto = quality == "auto"
        request = Request(picture, settings=Settings(quality=None if auto else quality))
        precision = None if auto else flags.precision
        game = open_game(request, checkpoint.example, checkpoint.defaults, lambda: worlds, precision)
        listener = listen("127.0.0.1", 0)
        with (
            tempfile.TemporaryDirectory() as folder,
            serving(game, model, listener, Path(folder), print) as session,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as page,
        ):
            waits, rate = page.submit(visit, listener.url(session.run.identity.token), flags.taps).result()
        assert game.ladder
        names = "{quality} | {precision}".format_map(game.ladder.describe()["chosen"])
        times = " | ".join(f"{pick(waits):.2f} s" for pick in (statistics.median, min, max))
        print(f"| {'auto: ' * auto}{names} | {rate:.1f} | {times} |", flush=True)
    model.close(10)


if __name__ == "__main__":
    main()
