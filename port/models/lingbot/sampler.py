"""The few-step sampler: predict the clean chunk, add fresh noise, and predict again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from port.gpu import Tensor
from port.ops.elementwise import weighted_sum


@dataclass(frozen=True)
class Step:
    """Several rows of the table can share a timestep, and upstream takes a different one for each use of σ."""

    timestep: int
    sigma: float  # turns the flow into x₀
    noise_sigma: float  # the noise level that this step's input is brought to


def schedule(shift: float, timestep_indices: Sequence[int]) -> list[Step]:
    s = float(np.float32(0.999)) * (1 - np.arange(1000) / 1000)
    sigmas = shift * s / (1 + (shift - 1) * s)
    timesteps = (1000 * sigmas).astype(np.int64)
    steps = []
    for index in timestep_indices:
        sharing = sigmas[timesteps == timesteps[index]].astype(np.float32)
        steps.append(Step(int(timesteps[index]), float(sharing[0]), float(sharing[:2][-1])))
    return steps


def predict_clean(x: Tensor, flow: Tensor, step: Step) -> Tensor:
    return weighted_sum(1.0, x, -step.sigma, flow)


def renoise(clean: Tensor, noise: Tensor, step: Step) -> Tensor:
    """The input of `step`."""
    return weighted_sum(1.0 - step.noise_sigma, clean, step.noise_sigma, noise)


def sample(flow: Callable[[Tensor, int], Tensor], noise: Tensor, steps: Sequence[Step]) -> Tensor:
    """One chunk's latents. noise: f32 [steps, 16, C, h, w], the start and then each fresh draw."""
    x = noise[0]
    for index, step in enumerate(steps):
        if index:
            x = renoise(x, noise[index], step)
        x = predict_clean(x, flow(x, step.timestep), step)
    return x
