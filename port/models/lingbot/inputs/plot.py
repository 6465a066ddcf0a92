"""Draws a camera path from above and from the side, as the first camera sees the world."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from port.models.lingbot.config import FPS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ARROWS = 12
_START, _END = "#0072b2", "#d55e00"  # blue and orange, told apart with any colour vision
_KEY = "Blue is the start, orange the end; arrows show where the camera looks."


class _View(NamedTuple):
    title: str
    axes: list[list[int]]  # the directions that run right and up on the page
    xlabel: str
    ylabel: str


_VIEWS = (
    _View("From above", [[1, 0, 0], [0, 0, 1]], "left – right", "back – forward"),
    _View("From the right", [[0, 0, 1], [0, -1, 0]], "back – forward", "down – up"),
)


def plot_path(poses: np.ndarray, file: Path) -> None:
    """Write a PNG of `[P, 4, 4]`, camera-to-world in OpenCV's axes. Both views have the same scale."""
    from matplotlib.figure import Figure

    local = np.linalg.inv(poses[0]) @ poses
    figure = Figure(figsize=(9.6, 5.4), dpi=100, layout="constrained")
    for panel, view in zip(figure.subplots(1, len(_VIEWS)), _VIEWS, strict=True):
        _draw(panel, view, local[:, :3, 3].round(6), local[:, :3, 2])
    figure.supxlabel(f"{describe_path(poses)}\n{_KEY}", fontsize="small")
    figure.savefig(file, format="png")


def _draw(panel: "Axes", view: _View, positions: np.ndarray, directions: np.ndarray) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    points, looks = view.axes @ positions.T, view.axes @ directions.T
    marked = np.unique(np.linspace(0, len(positions) - 1, _ARROWS).round().astype(int))
    colours = LinearSegmentedColormap.from_list("time", [_START, _END])
    panel.plot(*points, color="grey", zorder=1)
    panel.quiver(*points[:, marked], *looks[:, marked], marked, cmap=colours, scale=12)
    panel.scatter(points[0, marked], points[1, marked], c=marked, cmap=colours)
    reach = 0.65 * (np.ptp(positions, axis=0).max() or 1)
    x, y = (points.min(axis=1) + points.max(axis=1)) / 2
    panel.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), aspect="equal")
    panel.set(title=view.title, xlabel=view.xlabel, ylabel=view.ylabel)


def describe_path(poses: np.ndarray) -> str:
    """Where the camera ends up and how it is turned, in words that can be checked against the intent."""
    last = np.linalg.inv(poses[0]) @ poses[-1]
    (right, down, forward), (look_right, look_down, look_forward) = last[:3, 3].round(6), last[:3, 2]
    turn = round(np.degrees(np.arctan2(look_right, look_forward)))
    tilt = round(np.degrees(np.arcsin(np.clip(look_down, -1, 1))))
    return (
        f"{len(poses)} poses, {len(poses) / FPS:.1f} s. The camera ends {_signed(forward, ' forward', ' back')}, "
        f"{_signed(right, ' right', ' left')} and {_signed(-down, ' up', ' down')}, "
        f"looking {_signed(turn, '° right', '° left')} and {_signed(-tilt, '° up', '° down')}."
    )


def _signed(value: float, positive: str, negative: str) -> str:
    return f"{abs(value):.4g}{negative if value < 0 else positive}"
