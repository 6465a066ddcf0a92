"""The page's pictures, as PNG in `data:` addresses: where failed tensors are wrong, and frames of both videos."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from port.verify.causes import Mismatch
from port.verify.measure import error_map
from port.verify.results import Report, Result

_MOST_MAPS, _MOST_FRAMES = 6, 3
_MAP_SIZE = (128, 384)
_DIFFERENCE_GAIN = 8
# Colours by log10 of the error as a share of its tolerance: pale within it, then from yellow to dark red.
_SCALE = {-2.0: (244, 247, 250), 0.0: (176, 200, 222), 1e-6: (253, 211, 110), 0.7: (230, 90, 40), 1.5: (110, 0, 30)}
_NOT_FINITE = (200, 0, 220)


@dataclass(frozen=True)
class ErrorMap:
    result: Result
    picture: str
    shape: tuple[int, int]


@dataclass(frozen=True)
class Frames:
    result: Result
    golden: str
    ported: str
    difference: str
    gain: int = _DIFFERENCE_GAIN


def error_maps(report: Report) -> list[ErrorMap]:
    """One for each module at fault, the first failure first. Tensors of different shapes have none."""
    maps: dict[str, ErrorMap] = {}
    for result in report.failures:
        wanted = not result.inherited and result.module not in maps and len(maps) < _MOST_MAPS
        if wanted and result.mismatch and result.distance:
            shares = _as_table(_shares_of_tolerance(result.mismatch))
            maps[result.module] = ErrorMap(result, _png(_coloured(_shrunk(shares))), (len(shares), shares.shape[1]))
    return list(maps.values())


def frames(report: Report) -> list[Frames]:
    """The last frame of some chunks, from the first to the last."""
    videos = [(result, result.last_frame) for result in report.results if result.last_frame is not None]
    chosen = []
    for place in np.linspace(0, len(videos) - 1, min(len(videos), _MOST_FRAMES)).round().astype(int):
        result, ported = videos[place]
        golden = result.golden.array[-1]
        difference = _DIFFERENCE_GAIN * np.abs(ported.astype(np.int32) - golden)
        chosen.append(Frames(result, _png(golden), _png(ported), _png(difference.clip(max=255))))
    return chosen


def _shares_of_tolerance(mismatch: Mismatch) -> np.ndarray:
    got, expected = np.atleast_1d(mismatch.got, mismatch.expected)
    shares: np.ndarray = error_map(got, expected, mismatch.distance.rms) / max(mismatch.tolerance.worst, 1e-30)
    return shares


def _as_table(values: np.ndarray) -> np.ndarray:
    """The first axis down and all others across, so that heads lie side by side."""
    values = np.atleast_2d(values.squeeze())
    return values.reshape(len(values), -1)


def _shrunk(table: np.ndarray) -> np.ndarray:
    """Each pixel shows the worst of its cells, so that one wrong value among millions still shows."""
    for axis, most in enumerate(_MAP_SIZE):
        starts = np.linspace(0, table.shape[axis], min(most, table.shape[axis]), endpoint=False).astype(int)
        table = np.maximum.reduceat(table, starts, axis)
    return table


def _coloured(shares: np.ndarray) -> np.ndarray:
    logs = np.log10(shares.clip(1e-9, 1e9))
    channels = [np.interp(logs, list(_SCALE), channel) for channel in zip(*_SCALE.values(), strict=True)]
    colours: np.ndarray = np.stack(channels, -1)
    colours[np.isinf(shares)] = _NOT_FINITE
    return colours


def _png(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
