"""A world that draws a panorama from the poses that it is given, and a server round any world."""

import io
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from PIL import Image

from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.poses import sample_poses
from port.play.access import listen
from port.play.game import Game, frame_size
from port.play.model import Model
from port.play.server import serving
from tests.cli.harness import picture

SETTINGS = Settings(max_area=128 * 80, chunk_size=2)
PICTURE = picture(80, 128)
PATIENCE = 300  # seconds: only a failing test waits so long


def png(height=80, width=128):
    file = io.BytesIO()
    Image.fromarray(picture(height, width)).save(file, "PNG")
    return file.getvalue()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "This never came true."
        time.sleep(0.01)
    return result


class Panorama:
    """Stands in for `Live`: stripes under a sky, infinitely far away, through a pinhole with OpenCV's axes."""

    def __init__(self, image, prompt):
        self.height, self.width = frame_size(image, SETTINGS)
        self.prompt, self.index, self.pose, self.recipe = prompt, 0, np.eye(4), {"seed": 0}

    @property
    def next_actions(self):
        return 4 * (SETTINGS.chunk_size - (self.index == 0))

    def step(self, *, poses):
        assert len(poses) == SETTINGS.chunk_size
        path = [self.pose]
        for move in poses:
            path.append(path[-1] @ move)
        times = np.arange(1 if self.index else 4, 4 * len(poses) + 1) / 4
        self.pose, self.index = path[-1], self.index + 1
        frames = np.stack([self._draw(pose) for pose in sample_poses(np.stack(path), times)])
        latents = np.full((16, len(poses), self.height // 8, self.width // 8), self.index, np.float32)
        return SimpleNamespace(frames=frames, latents=latents)

    def _draw(self, pose):
        v, u = np.mgrid[: self.height, : self.width] + 0.5
        rays = np.stack([u - self.width / 2, v - self.height / 2, np.full_like(u, 0.6 * self.width)], axis=-1)
        x, y, z = np.moveaxis(rays @ pose[:3, :3].T, -1, 0)
        bearing, height = np.arctan2(x, z), -y / np.hypot(x, z)
        land = 120 + 100 * np.sin(bearing[..., None] * [5, 11, 17])
        sky = height > 0.2 + 0.1 * np.sin(7 * bearing)
        return np.where(sky[..., None], [110, 170, 240], land).astype(np.uint8)


class Watched:
    """Keeps what a world is given and gives. `before_step` may hold a step up, or fail it."""

    def __init__(self, live, log):
        vars(self).update(_live=live, _log=log)

    def __getattr__(self, name):
        return getattr(self._live, name)

    def __setattr__(self, name, value):
        setattr(self._live, name, value)

    def step(self, *, poses):
        log, index = self._log, self._live.index
        log.before_step(index)
        chunk = self._live.step(poses=poses)
        log.threads.add(threading.current_thread())
        log.steps.append(SimpleNamespace(index=index, poses=poses, prompt=self._live.prompt, frames=chunk.frames))
        return chunk


@contextmanager
def served(folder, begin=Panorama, *, image=PICTURE, prompt="day", settings=SETTINGS, port=0, **game):
    log = SimpleNamespace(folder=folder, starts=[], steps=[], threads=set())
    log.before_start, log.before_step = lambda: None, lambda index: None

    def watched(image, prompt):
        log.before_start()
        log.threads.add(threading.current_thread())
        log.starts.append((image, prompt))
        return Watched(begin(image, prompt), log)

    model, listener = Model(), listen("127.0.0.1", port)
    game = Game("<b>test</b>", watched, settings, image, prompt, **game)
    try:
        with serving(game, model, listener, folder, lambda *_: None) as session:
            log.token, log.port = session.run.identity.token, listener.port
            log.url = listener.url(log.token)
            log.session, log.held = session, lambda: "".join(sorted(session.steering._down))
            yield log
    finally:
        assert model.close(PATIENCE)
