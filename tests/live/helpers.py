from pathlib import Path

import numpy as np

from port import Settings
from port.models.lingbot.saved import read_saved, write_saved

CHECKPOINT = Path(__file__).parents[1] / "checkpoint" / "format-1"  # attention in block 0, an SSM in block 1
PICTURE = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
PROMPT, SEED = "a red boat", 5
SETTINGS = Settings(max_area=600, chunk_size=2, window=5, sink=1, timestep_indices=(0,))
STEPS = ["wi-4", "wl-3,di-5", "sj-6", "w-8"]  # the ring wraps inside the third chunk
WALK = "wi-4,wl-3,di-5,sj-6,none-2,w-8"


def as_bytes(chunks):
    return [(chunk.index, chunk.frames.tobytes(), chunk.latents.tobytes()) for chunk in chunks]


def steps(live, count=None):
    """The walk's next chunks."""
    return as_bytes(live.step(actions) for actions in STEPS[live.index :][:count])


def rewritten(source, target, change=lambda tensors: tensors, **fields):
    """A sound file with other contents."""
    description, tensors = read_saved(source)
    write_saved(target, type(description)(**vars(description) | fields), change(dict(tensors)).items())
    return target
