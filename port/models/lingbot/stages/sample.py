"""Which blocks, chunks and steps of a run a dump stores."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from port.errors import InputError
from port.models.lingbot.config import ModelConfig, Settings
from port.models.lingbot.inputs.clip import Clip

_SMALL = 2_000_000  # values in the residual stream, summed over the blocks and over the clip
VAE_FRAMES = 3  # the first frame, the first with no history, and the first with one
_DIT_INPUTS = ("patch_embedding", "patch_embedding_wancamctrl", "time_embedding", "text_embedding")
_VAE_CONTAINER = re.compile(r".*\.(downsamples|upsamples|middle|head|residual|residual\.5|resample)")
_INSIDE_BLOCK = re.compile(r"(text\.)?blocks\.(\d+)\..+")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


@dataclass(frozen=True)
class Sample:
    """Every block's own input and output are stored; `blocks` are those whose insides are stored too.

    Steps count from 0, and the clean pass comes after the last.
    """

    small: bool
    caching_steps: Collection[int]  # the passes whose keys and values stay in the cache
    blocks: Collection[int]
    chunks: Collection[int]
    steps: Collection[int]

    @classmethod
    def choose(
        cls,
        config: ModelConfig,
        clip: Clip,
        settings: Settings,
        blocks: str | None,
        chunks: str | None,
        steps: str | None,
    ) -> "Sample":
        """By default everything for a small run; else one block of each kind, at the first step of the last chunk."""
        dit, (rows, columns) = config.dit, clip.token_grid
        small = clip.latent_frames * rows * columns * dit.dim * dit.layers <= _SMALL
        attending = [index for index in range(dit.layers) if index not in dit.ssm_blocks]
        one_of_each = ",".join(map(str, sorted([*attending[:1], *dit.ssm_blocks[:1]])))
        clean = len(settings.timestep_indices)
        return cls(
            small,
            (clean - 1, clean) if settings.cleans_newest(dit) else (clean,),
            _parse("--blocks", blocks or ("all" if small else one_of_each), dit.layers),
            _parse("--chunks", chunks or ("all" if small else "last"), clip.latent_frames // settings.chunk_size),
            _parse("--steps", steps or ("all" if small else "0"), clean + 1),
        )

    def keeps(self, module: str, where: Mapping[str, int]) -> bool:
        if module.startswith("vae."):
            frame = where.get("frame", 0)
            if self.small or not where:
                return frame < VAE_FRAMES and not _VAE_CONTAINER.fullmatch(module)
            return module.endswith(".state") and frame == VAE_FRAMES - 1
        if module in _DIT_INPUTS and where["step"] in self.caching_steps:
            return True  # from these a replay builds the cache that a late chunk sees
        if any(key in where and where[key] not in kept for key, kept in (("chunk", self.chunks), ("step", self.steps))):
            return False
        inside = _INSIDE_BLOCK.fullmatch(module)
        if inside is None:
            return True
        return (self.small or inside[2] == "0") if inside[1] else int(inside[2]) in self.blocks


def _parse(flag: str, text: str, count: int) -> list[int]:
    chosen: set[int] = set()
    for part in text.replace("all", "0-last").replace("last", str(count - 1)).split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or not int(match[1]) <= int(match[2] or match[1]) < count:
            raise InputError(f"{flag} is {text!r}. Give numbers from 0 to {count - 1}, as in 0,2-3, or all, or last.")
        chosen.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(chosen)
