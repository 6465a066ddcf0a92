"""Finds and opens the files of a camera path, in upstream's layout or ViPE's."""

import warnings
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from port.errors import InputError
from port.io import check_input

MAX_FILE_BYTES = 256 << 20

_POSE_FILES = ("poses.npy", "poses.npz", "pose.npy", "pose.npz")
_INTRINSICS_FILES = ("intrinsics.npy", "intrinsics.npz")


@dataclass(frozen=True)
class Track:
    """f64 values from the file `name`. `frames` gives the video frame of each row, rising, if the file says."""

    name: str
    values: np.ndarray
    frames: np.ndarray | None = None
    file: Path | None = None
    resolution: float = 0  # the relative precision of the type that the values came in


@dataclass(frozen=True)
class Video:
    size: tuple[int, int]
    fps: float | None


def find_poses(source: Path) -> Path:
    """`source` itself if it is not a folder."""
    if not source.is_dir():
        return source
    for name in _POSE_FILES:
        if (source / name).exists():
            return source / name
    folder = source if source.name == "pose" else source / "pose"
    clips = sorted(path for path in folder.glob("*.npz") if not path.name.startswith("."))
    if len(clips) > 1:
        raise InputError(f"{source} holds the paths of {len(clips)} videos. Name one, such as {clips[0]}.")
    if not clips:
        raise InputError(f"{source} has no poses.npy, pose.npz or pose/*.npz. Give the folder or file of a path.")
    return clips[0]


def find_intrinsics(poses: Path) -> Path | None:
    folder = poses.absolute().parent
    candidates = [folder / name for name in _INTRINSICS_FILES]
    if folder.name == "pose":
        candidates.insert(0, folder.with_name("intrinsics") / poses.name)
    return next((candidate for candidate in candidates if candidate.exists()), None)


def tracked_video(file: Path) -> Video | None:
    """What the video that ViPE saves with its poses and intrinsics says of them, if it is there and can be read."""
    if not (path := _find_video(file)):
        return None
    import av

    check_input(path)
    with suppress(av.FFmpegError, IndexError), av.open(str(path)) as container:
        stream = container.streams.video[0]
        size, rate = (stream.codec_context.width, stream.codec_context.height), stream.average_rate
        return Video(size, float(rate) if rate else None) if all(size) else None
    return None


def camera_files(source: Path) -> list[Path]:
    """The files that reading this folder or file may open."""
    with suppress(InputError):
        poses = find_poses(source)
        return [file for file in (poses, find_intrinsics(poses), _find_video(poses)) if file]
    return []


def _find_video(file: Path) -> Path | None:
    folder = file.absolute().parent
    video = folder.parent / "rgb" / f"{file.stem}.mp4"
    return video if folder.name in ("pose", "intrinsics") and video.is_file() else None


def read_track(source: str | Path | npt.ArrayLike, what: str) -> Track:
    """A `.npy` file, a `.npz` file with `data` and perhaps `inds`, or an array, which messages call `what`."""
    if not isinstance(source, str | Path):
        return Track(what, read_numbers(source, what), resolution=_resolution(np.asarray(source)))
    name, file = str(source), Path(source)
    arrays = _load(file)
    if "data" not in arrays:
        raise InputError(f"{name} holds {sorted(arrays)}. A .npz file needs the arrays data and inds, as ViPE writes.")
    values, resolution = _numbers(arrays["data"], name), _resolution(arrays["data"])
    if "inds" not in arrays:
        return Track(name, values, None, file, resolution)
    frames = _numbers(arrays["inds"], name)
    if frames.ndim != 1 or frames.shape != values.shape[:1] or not _are_frame_numbers(frames):
        raise InputError(f"{name}: inds must give each row of data a whole frame number of its own. Export it again.")
    order = np.argsort(frames)
    return Track(name, values[order], frames[order], file, resolution)


def read_numbers(source: npt.ArrayLike, what: str) -> np.ndarray:
    """An array, or lists of numbers, in f64."""
    try:
        return _numbers(np.asarray(source), what)
    except ValueError as error:
        raise InputError(f"{what} has rows of different lengths. Give an array of numbers.") from error


def _resolution(array: np.ndarray) -> float:
    return float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0


def _are_frame_numbers(frames: np.ndarray) -> bool:
    return bool((np.isfinite(frames) & (frames == frames.round())).all()) and len(np.unique(frames)) == len(frames)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        check_input(path)
        if _unpacked_size(path) > MAX_FILE_BYTES:
            raise InputError(f"{path} holds over {MAX_FILE_BYTES >> 20} MiB, too much for a camera. Check the path.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"data": loaded}
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and zlib each have their own kinds
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path of the camera.") from error
        raise InputError(
            f"{path} is damaged, pickled or not a NumPy file. Save a plain array of numbers with numpy.save."
        ) from error


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _numbers(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} holds values of type {array.dtype}. Save them as float32 or float64.")
    with np.errstate(all="ignore"):  # NaN is reported later, with its row
        return array.astype(np.float64)
