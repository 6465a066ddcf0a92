"""The files that `port generate` writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from port.cli._terminal import explaining_lost_gpu, progress
from port.io import claim_outputs
from port.io.recipes import check_recipe_file, recipe_file
from port.io.video import check_video_format, timestamped_name
from port.models.lingbot.outputs import open_outputs

if TYPE_CHECKING:
    from port.models.lingbot.world import Rollout


@dataclass(frozen=True)
class Outputs:
    video: Path
    named: bool  # by the user; otherwise it replaces nothing
    latents: Path | None

    @classmethod
    def claim(cls, video: Path | None, folder: Path | None, latents: Path | None) -> Self:
        """Refuse at once what could not be written later. `folder` is for a video whose name has none."""
        path = video or timestamped_name()
        if folder and len(path.parts) == 1:
            path = folder / path
        check_video_format(path)
        claim_outputs(path, recipe_file(path), latents)
        check_recipe_file(path)
        return cls(path, video is not None, latents)

    def record(self, rollout: "Rollout") -> Path:
        """Run the rollout into the files, and return the video's name."""
        outputs = open_outputs(rollout.clip, rollout.recipe, self.video, self.latents, unique=not self.named)
        with (
            outputs as (video, write),
            explaining_lost_gpu(video.saved),
            progress("Generating", rollout.clip.frames, "frames") as advance,
        ):
            for chunk in rollout:
                write(chunk)
                advance(len(chunk.frames))
        return video.path
