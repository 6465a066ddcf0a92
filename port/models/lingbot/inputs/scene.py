"""A picture, a prompt and a camera path together."""

from dataclasses import dataclass

import numpy as np

from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.actions import ActionPath
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.clip import Clip, plan_clip


@dataclass(frozen=True, eq=False)
class Scene:
    """`image` is uint8 `[H, W, 3]`; `prompt` is as the user wrote it."""

    image: np.ndarray
    prompt: str
    camera: CameraPath | ActionPath

    def clip(self, settings: Settings) -> Clip:
        """A camera that runs out of actions stands still, so they never cut a clip as a path does."""
        poses = settings.frames if isinstance(self.camera, ActionPath) else len(self.camera.poses)
        return plan_clip(self.image.shape[0], self.image.shape[1], poses, settings)
