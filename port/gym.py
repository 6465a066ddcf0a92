"""A live world as a Gymnasium environment: `gymnasium.make("port.gym:worldport/World-v0")`."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from PIL import Image

from port.errors import InputError, PortError
from port.models.lingbot.config import FPS, Settings
from port.models.lingbot.inputs.actions import KEYS
from port.models.lingbot.inputs.clip import FRAMES_PER_LATENT
from port.models.lingbot.inputs.lens import Intrinsics
from port.models.lingbot.inputs.trained import read_trained
from port.models.lingbot.request import Request
from port.models.lingbot.world import World

try:
    import gymnasium
except ModuleNotFoundError as error:
    error.add_note("The environment needs Gymnasium. Install it with `pip install 'worldport[gym]'`.")
    raise

__all__ = ["KEYS", "WorldEnv"]

Frame = npt.NDArray[np.uint8]
Info = dict[str, Any]


class WorldEnv(gymnasium.Env[Frame, npt.NDArray[np.int8] | str]):
    """A step holds some keys for one chunk, and observes its last frame: RGB `[H, W, 3]`.

    An action is a 0 or 1 for each of `KEYS`, or the letters held, such as "wl". `info` has the camera's `pose`, and
    all the step's `frames` and `poses`, as in a `Chunk`. `reward` and `terminated` are called with the observation and
    the info; without them the reward is 0 and there is no end. `image`, `prompt`, `settings` and `intrinsics` are as
    for `World.live`, and the other arguments are those of `World`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012 - as Gymnasium declares it

    def __init__(
        self,
        checkpoint: str | Path | None = None,
        settings: Settings | None = None,
        *,
        image: str | Path | Image.Image | np.ndarray | None = None,
        prompt: str | None = None,
        intrinsics: Intrinsics | None = None,
        reward: Callable[[Frame, Info], float] | None = None,
        terminated: Callable[[Frame, Info], bool] | None = None,
        render_mode: str | None = None,
        **world: Any,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"There is no render_mode {render_mode!r}. Give 'rgb_array', or None.")
        model = World(checkpoint, **world)
        picture = Request(image).read_picture(model.checkpoint.example)
        self.live = model.live(picture, prompt, settings, intrinsics=intrinsics)
        assert picture is not None
        picture = read_trained(model.checkpoint.example).fit(picture)
        self._picture = np.asarray(Image.fromarray(picture).resize((self.live.width, self.live.height)))
        self.render_mode, self._reward, self._terminated = render_mode, reward, terminated
        self._prompt = self.live.prompt
        self._frame: Frame | None = None
        self.action_space = gymnasium.spaces.MultiBinary(len(KEYS))
        self.observation_space = gymnasium.spaces.Box(0, 255, (self.live.height, self.live.width, 3), np.uint8)
        steps_a_second = FPS / (FRAMES_PER_LATENT * self.live.recipe["settings"]["chunk_size"])
        self.metadata = self.metadata | {"render_fps": steps_a_second}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Frame, Info]:
        """Observes the picture. The noise is that of `World.live` with this seed; with none, a new one is drawn.

        `options` may have a `prompt` for this episode.
        """
        super().reset(seed=seed)
        if unknown := set(options or {}) - {"prompt"}:
            raise InputError(f"There is no option {unknown.pop()!r}. The only one is 'prompt'.")
        self.live.prompt = (options or {}).get("prompt", self._prompt)
        self.live.reset(int(self.np_random.integers(2**31)) if seed is None else seed)
        if not self.live.next_actions:  # the first chunk is the picture alone, and would swallow an action
            self.live.step()
        return self._observe(self._picture[None].copy(), self.live.pose[None])

    def step(self, action: npt.NDArray[np.int8] | str) -> tuple[Frame, float, bool, bool, Info]:
        if self._frame is None:
            raise PortError("The episode has not begun. Call `reset` first.")
        chunk = self.live.step([_letters(action)] * self.live.next_actions)
        frame, info = self._observe(chunk.frames, chunk.poses)
        reward = float(self._reward(frame, info)) if self._reward else 0.0
        return frame, reward, bool(self._terminated and self._terminated(frame, info)), False, info

    def render(self) -> Any:
        return self._frame.copy() if self.render_mode and self._frame is not None else None

    def fork(self) -> Self:
        """An environment that goes on from here by itself, as `Live.fork` does. Close it when done."""
        fork = copy.copy(self)
        fork.live, fork._np_random = self.live.fork(), copy.deepcopy(self._np_random)
        return fork

    def close(self) -> None:
        self.live.close()

    def _observe(self, frames: Frame, poses: np.ndarray) -> tuple[Frame, Info]:
        self._frame = frames[-1].copy()
        return frames[-1].copy(), {"pose": poses[-1].copy(), "frames": frames, "poses": poses}


def _letters(action: npt.ArrayLike) -> str:
    if isinstance(action, str):
        return action
    held = np.asarray(action)
    if held.shape != (len(KEYS),) or not np.isin(held, (0, 1)).all():
        raise InputError(f"The action is {action!r}. Give a 0 or 1 for each of the keys {KEYS}, or letters like 'wl'.")
    return "".join(key for key, down in zip(KEYS, held, strict=True) if down)


gymnasium.register("worldport/World-v0", entry_point=f"{__name__}:WorldEnv")
