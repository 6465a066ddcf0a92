"""Contact sheets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

_COLUMNS, _GAP = 12, 6


def write_sheet(clips: Sequence[np.ndarray], path: Path) -> None:
    """A row of evenly spaced frames for each clip [T, H, W, 3], with a gap after every second row."""
    rows = []
    for index, clip in enumerate(clips):
        rows.append(np.concatenate(clip[np.linspace(0, len(clip) - 1, _COLUMNS).round().astype(int)], 1))
        if index % 2:
            rows.append(np.full_like(rows[-1][:_GAP], 255))
    Image.fromarray(np.concatenate(rows)).save(path)
