"""Walks that training never drew, and how closely a model follows the renderer along them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from port.models.lingbot.inputs.actions import absolute_poses, action_poses, parse_actions
from training.design import CHUNK, FOCAL, LOOKS
from training.paths import pose_at
from training.renderer import render, to_bytes
from training.speed import uncompiled

Model = Callable[[np.ndarray, Sequence[str], np.ndarray], np.ndarray]
"""A picture, each chunk's prompt and each latent frame's move, to frames [T, H, W, 3]."""

PROMPTS = {
    "day": "A path through a meadow on a sunny day.",
    "dusk": "The mountains glow at sunset.",
    "night": "Walking home by moonlight.",
}
_MIRROR = np.diag(np.array([-1, 1, 1, 1], np.float32))


@dataclass(frozen=True)
class Trial:
    """`start` is x, z and the yaw in radians. The `looks` share the walk equally."""

    actions: str
    start: tuple[float, float, float]
    looks: tuple[str, ...]

    @property
    def moves(self) -> np.ndarray:
        keys = parse_actions(self.actions)
        return action_poses(keys, len(keys) // 4 + 1)

    @property
    def chunk_looks(self) -> list[str]:
        chunks = len(self.moves) // CHUNK
        return [self.looks[index * len(self.looks) // chunks] for index in range(chunks)]

    @uncompiled()
    def rendered(self) -> np.ndarray:
        east, north, yaw = map(np.array, self.start)
        poses = torch.tensor(pose_at(east, north, yaw, 0 * yaw) @ absolute_poses(parse_actions(self.actions))).float()
        looks = torch.tensor([LOOKS.index(look) for look in self.chunk_looks]).repeat_interleave(4 * CHUNK)[3:]
        return to_bytes(render(poses, torch.full(looks.shape, FOCAL), looks)).numpy()

    def generated(self, model: Model, picture: np.ndarray, mirrored: bool = False) -> np.ndarray:
        moves = _MIRROR @ self.moves @ _MIRROR if mirrored else self.moves
        return model(picture, [PROMPTS[look] for look in self.chunk_looks], moves)


EXAMPLE = Trial("w-12,wl-16,w-16,wj-40,w-24,wl-24,w-24", (0.0, -2.0, 0.0), ("day",))
SHORT = (  # 29 frames. Each turns or steps aside, since a straight walk is its own mirror image
    Trial("j-28", EXAMPLE.start, ("day",)),
    Trial("l-28", EXAMPLE.start, ("day",)),
    Trial("w-8,wl-20", (7.3, 1.1, 4.0), ("dusk",)),
    Trial("d-12,wj-16", (12.6, 9.4, 1.2), ("night",)),
    Trial("wj-6,wij-7,sl-15", (1.7, 13.2, 2.9), ("day",)),
    Trial("a-28", (9.1, 5.5, 5.6), ("dusk",)),
    Trial("kl-10,wl-9,wd-9", (14.2, 3.8, 0.6), ("night",)),
    Trial("none-3,sj-14,wa-11", (5.9, 7.7, 3.5), ("day",)),
)
LONG = (  # 253 frames, then 509
    Trial("w-40,wl-44,w-32,i-12,wj-28,k-12,wd-24,l-28,w-32", EXAMPLE.start, ("day",)),
    Trial("w-60,wj-48,none-60,wl-100,s-20,k-16,w-40,i-16,j-60,w-88", (8.4, 2.2, 1.9), ("dusk", "night", "day")),
)


class Score(NamedTuple):
    """PSNR against the renderer, in dB."""

    model: float
    repeat: float  # of the first picture
    mirrored: float  # of the same model, given the mirrored path


def psnr(frames: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((frames.astype(np.float64) - truth) ** 2)))


def score_short(model: Model, trials: Sequence[Trial], say: Callable[[str], None]) -> tuple[Score, list[np.ndarray]]:
    """The mean score, and for each trial the renderer's frames and then the model's."""
    scores, clips = [], []
    say(f"{'PSNR in dB':<28}{'model':>8}{'repeat':>8}{'mirror':>8}")
    for trial in trials:
        truth = trial.rendered()
        frames, mirrored = (trial.generated(model, truth[0], mirror) for mirror in (False, True))
        scores.append(Score(psnr(frames, truth), psnr(truth[:1], truth), psnr(mirrored, truth)))
        clips += [truth, frames]
        say(_row(f"{trial.looks[0]:<6}{trial.actions}", scores[-1]))
    mean = Score(*np.mean(scores, 0))
    say(_row("mean", mean))
    return mean, clips


def score_long(model: Model, trials: Sequence[Trial], say: Callable[[str], None]) -> list[np.ndarray]:
    """Small errors of position add up, so a late frame may show the world well and still score low."""
    clips = []
    for trial in trials:
        truth = trial.rendered()
        frames = trial.generated(model, truth[0])
        quarters = zip(np.array_split(frames, 4), np.array_split(truth, 4), strict=True)
        say(f"{len(frames)} frames, PSNR by quarter: " + " ".join(f"{psnr(*pair):.1f}" for pair in quarters))
        clips += [truth, frames]
    return clips


def _row(label: str, score: Score) -> str:
    return f"{label:<28}" + "".join(f"{value:8.2f}" for value in score)
