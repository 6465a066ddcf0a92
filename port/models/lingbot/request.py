"""What a run is asked to make. The commands and `World` build a `Request`, and read it into a `Job`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from port.errors import InputError
from port.io.guard import note_input
from port.io.image import read_image
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs import folders
from port.models.lingbot.inputs.actions import ActionPath, Actions, read_actions
from port.models.lingbot.inputs.camera import Axes, CameraPath, Direction, read_camera
from port.models.lingbot.inputs.camera_files import camera_files, find_intrinsics
from port.models.lingbot.inputs.clip import Clip, frames_for, note_cut
from port.models.lingbot.inputs.jitter import Motion
from port.models.lingbot.inputs.lens import Intrinsics, Lens, Size, read_lens
from port.models.lingbot.inputs.noise import Noise, SeededNoise, read_noise
from port.models.lingbot.inputs.prompt import checked_prompt, read_text
from port.models.lingbot.inputs.scene import Scene
from port.models.lingbot.inputs.trained import read_trained

Found = TypeVar("Found")

_OF_POSES = ("camera_fps", "camera_axes", "camera_direction", "camera_motion")
_OF_LENS = ("intrinsics", "fov", "camera_size")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    """A request whose files have been read. It can be checked before the checkpoint is open, and again after."""

    scene: Scene
    settings: Settings
    seed: int = 0
    noise: Path | None = None
    own_path: bool = True  # False for the checkpoint's example, which its default length suits
    files: Sequence[Path] = ()  # that it was read from, and that no output may replace

    @property
    def clip(self) -> Clip:
        return self.scene.clip(self.settings)

    def draws(self) -> Noise:
        if self.noise is None:
            return SeededNoise(self.seed, self.clip, self.settings)
        return read_noise(self.noise, self.clip, self.settings)

    def planned(self, defaults: Settings) -> "Job":
        """This job, checked, as the model takes it: with every setting, and a camera made for its picture and clip."""
        job = replace(self, settings=self.settings.over(defaults))
        frames_given = "frames" in self.settings.given()
        if isinstance(camera := self.scene.camera, ActionPath):
            job = job._with_actions(camera, frames_given)
        else:
            job = job._with_path(camera, frames_given)
        job.draws()
        return job

    def _with_actions(self, path: ActionPath, frames_given: bool) -> "Job":
        """Actions set the length, and only frames that were asked for cut it."""
        count, most = len(path.actions), self.settings.frames
        frames = frames_for(count, self.settings)
        if frames_given and most <= count:
            logger.info("The actions make %d frames, and --frames cuts them at %d.", count + 1, most)
        job = replace(self, settings=replace(self.settings, frames=min(frames, most) if frames_given else frames))
        note_cut(job.clip, job.settings.frames, job.settings)
        return replace(job, scene=replace(self.scene, camera=path.lasting(job.clip.frames)))

    def _with_path(self, path: CameraPath, frames_given: bool) -> "Job":
        clip, count = self.clip, len(path.poses)
        if self.own_path and not frames_given and count > self.settings.frames:
            logger.warning(
                "The camera path has %d poses, and the default of --frames cuts it at %d. "
                "Give --frames %d to follow it to its end.",
                *(count, self.settings.frames, count),
            )
        note_cut(clip, count, self.settings)
        camera = CameraPath(path.settled(clip.poses_used), path.lens.fitted(self.scene.image), "moving")
        return replace(self, scene=replace(self.scene, camera=camera))


@dataclass(frozen=True, eq=False)
class Request:
    """A run's inputs as they were given: plain values, named like the flags of `port generate`. It can be pickled.

    What is left out comes from the camera's folder, else from the folder `case`, else from the checkpoint's example,
    which the methods take as `example`. Settings come from the case, else from the checkpoint.
    """

    image: str | Path | Image.Image | np.ndarray | None = None
    prompt: str | None = None
    prompt_file: Path | None = None
    camera: str | Path | CameraPath | None = None
    actions: Actions | None = None
    intrinsics: Intrinsics | None = None
    fov: float | None = None
    camera_size: Size | None = None
    camera_fps: float | None = None
    camera_axes: Axes | None = None
    camera_direction: Direction | None = None
    camera_motion: Motion | None = None
    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    noise: str | Path | None = None
    case: Path | None = None

    def files(self, example: Path | None = None) -> list[Path]:
        """Every existing file that this request names, or that lies in its folders as an input."""
        named = (self.image, self.prompt_file, self.camera, self.intrinsics, self.noise)
        files = [Path(name) for name in named if isinstance(name, str | Path)]
        for folder in self._folders(example):
            files += folders.images_in(folder)
            files += [folder / name for name in (folders.PROMPT_FILE, folders.CASE_FILE, folders.NOISE_FILE)]
        for source in (self.camera, self.intrinsics, self.case or example):
            files += camera_files(Path(source)) if isinstance(source, str | Path) else []
        return [file for file in dict.fromkeys(files) if file.is_file()]

    def read(self, example: Path | None = None) -> Job:
        """Read and check each input. Those who bring inputs of their own are told when an example's is mixed in."""
        self._check_sources()
        for file in (files := self.files(example)):
            note_input(file)
        picture, prompt = self.read_picture(example), self.read_prompt(example)
        if picture is None:
            raise InputError("There is no picture. Give one with --image.")
        if prompt is None:
            raise InputError("There is no prompt, in a prompt.txt or case.json either. Give --prompt or --prompt-file.")
        fitted = read_trained(example).fit(picture)
        scene = Scene(fitted, prompt, self.read_path(example, picture, fitted))
        noise = None if self.noise is None else Path(self.noise)
        if not self.case:
            self._note_borrowed()
            return Job(scene, self.settings, self.seed, noise, own_path=self.camera is not None, files=files)
        settings, stored = folders.find_settings(self.case), self.case / folders.NOISE_FILE
        if self.actions is not None:
            settings = settings.without("frames")
        settings = replace(settings, **self.settings.given())
        return Job(scene, settings, self.seed, noise or (stored if stored.exists() else None), files=files)

    def read_picture(self, example: Path | None = None) -> np.ndarray | None:
        image = self._find(folders.find_image, example) if self.image is None else self.image
        return None if image is None else read_image(image)

    def read_prompt(self, example: Path | None = None) -> str | None:
        if self.prompt is not None:
            if self.prompt_file:
                raise InputError("--prompt and --prompt-file both set the prompt. Give one of them.")
            return checked_prompt(self.prompt)
        prompt = read_text(self.prompt_file) if self.prompt_file else self._find(folders.find_prompt, example)
        if prompt is not None and not prompt.strip():
            logger.warning("The prompt's file is empty.")
        return prompt

    def read_lens(self, example: Path | None = None, picture: np.ndarray | None = None) -> Lens:
        """The lens of a camera without a path: the one given, else the example's, else the default."""
        folder = self.case or example
        if folder and not self._given(_OF_LENS):
            return read_lens(find_intrinsics(folder / "poses.npy"))
        return read_lens(self.intrinsics, fov=self.fov, size=self.camera_size, picture_size=_size(picture))

    def read_path(
        self, example: Path | None = None, picture: np.ndarray | None = None, fitted: np.ndarray | None = None
    ) -> CameraPath | ActionPath:
        """`picture` is as it was given, in which intrinsics may be measured; `fitted` is what the model gets of it."""
        self._check_sources()
        if self.actions is not None:
            lens = self.read_lens(example, picture)
            lens = lens if fitted is None else lens.fitted(fitted)
            return ActionPath(read_actions(self.actions), lens.intrinsics)
        if isinstance(self.camera, CameraPath):
            return self.camera
        if (source := (self.case or example) if self.camera is None else self.camera) is None:
            raise InputError("There is no camera path. Give one with --camera or --actions.")
        return read_camera(
            source,
            intrinsics=self.intrinsics,
            fov=self.fov,
            size=self.camera_size,
            picture_size=_size(picture),
            fps=self.camera_fps,
            axes=self.camera_axes or "opencv",
            direction=self.camera_direction,
            motion=self.camera_motion or "auto",
        )

    def _given(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _check_sources(self) -> None:
        """Refuse what is missing, and what another input would leave without effect."""
        if self.case and not self.case.is_dir():
            raise InputError(f"{self.case} is not a case. Give a folder with case.json, image.png and poses.npy.")
        if self.actions is not None and self.camera is not None:
            raise InputError("--actions and the camera path both move the camera. Give one of them.")
        if self.actions is not None and (idle := self._given(_OF_POSES)):
            flag = f"--{idle[0].replace('_', '-')}"
            raise InputError(f"{flag} describes a file of poses, and --actions needs none. Leave it out.")
        if isinstance(self.camera, CameraPath) and (idle := self._given(_OF_LENS + _OF_POSES)):
            raise InputError(f"A CameraPath has poses and intrinsics of its own. Leave `{idle[0]}` out.")
        if isinstance(self.camera, str | Path) and not Path(self.camera).exists():
            raise InputError(f"The camera path {self.camera} does not exist. Give a folder or a file of poses.")

    def _folders(self, example: Path | None) -> list[Path]:
        places = (self.camera, self.case or example)
        return [Path(place) for place in places if isinstance(place, str | Path) and Path(place).is_dir()]

    def _find(self, find: Callable[[Path], Found | None], example: Path | None) -> Found | None:
        return next((found for folder in self._folders(example) if (found := find(folder)) is not None), None)

    def _note_borrowed(self) -> None:
        if not self._given(("image", "prompt", "prompt_file", "camera")):
            return
        note = "The %s is that of the checkpoint's example, since there is no %s."
        if self.image is None and self._find(folders.find_image, None) is None:
            logger.info(note, "picture", "--image")
        if not self._given(("prompt", "prompt_file")) and self._find(folders.find_prompt, None) is None:
            logger.info(note, "prompt", "--prompt or --prompt-file")
        if not self._given(("camera", "actions")):
            logger.info(note, "camera path", "--camera or --actions")


def _size(picture: np.ndarray | None) -> Size | None:
    return None if picture is None else (picture.shape[1], picture.shape[0])
