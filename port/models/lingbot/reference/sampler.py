"""The timesteps of a chunk, and the two noise levels that upstream finds for each."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from port.models.lingbot.config import Settings


@dataclass(frozen=True)
class Step:
    t: int
    sigma_x0: float  # turns the flow into clean latents
    sigma_noise: float  # the share of noise with which this step starts; the first step starts from noise alone


class Sampler(nn.Module):
    def forward(self, x: Tensor, flow: Tensor, noise: Tensor | None, step: Step, following: Step | None) -> Tensor:
        """The input of the following step, which takes fresh noise, or after the last step the chunk's latents."""
        x0 = x - step.sigma_x0 * flow
        if following is None or noise is None:
            return x0
        return (1 - following.sigma_noise) * x0 + following.sigma_noise * noise


def schedule(settings: Settings) -> list[Step]:
    """Several rows of the table can share a timestep: σˣ is the first of them and σⁿ the second."""
    s = torch.tensor(0.999, dtype=torch.float32).item() * (1 - torch.arange(1000, dtype=torch.float64) / 1000)
    sigmas = settings.shift * s / (1 + (settings.shift - 1) * s)
    timesteps = (1000 * sigmas).long()
    steps = []
    for index in settings.timestep_indices:
        shared = sigmas[timesteps == timesteps[index]].float().tolist()
        steps.append(Step(int(timesteps[index]), shared[0], shared[:2][-1]))
    return steps
