"""Times each candidate tile on one DiT block and the decoder, at the sizes of a real run."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from port.bench.clock import Clock
from port.config import LATENT_CHANNELS, ModelConfig, Precision, Settings
from port.gpu import Array, Device, Tensor
from port.models.lingbot.checkpoint.synth import synthesize
from port.models.lingbot.inputs.clip import Clip
from port.models.simulation import Networks
from port.models.wan_vae.layers import Stream
from port.ops.camera import RAY_WIDTH
from port.ops.elementwise import cast
from port.ops.tuning import tuning_of

_SAMPLES = 3
_AGREEMENT = 5e-3  # between two sets of tiles, which differ only in the order of rounding
_AGREEMENT_INT8 = 3e-2  # there a last bit decides which way a value is rounded, so they differ as two roundings do
_MARGIN = 0.98  # a tile must beat the default by more than timing noise
_PROMPT_TOKENS = 80
_CONDITION_CHANNELS = 20


@dataclass(frozen=True)
class Measured:
    problem: str
    tile: str
    seconds: float


def _workload(networks: Networks, clip: Clip, settings: Settings) -> Callable[[], list[Tensor]]:
    """One DiT call on a full cache, and the decoding of one latent frame in mid-stream."""
    device, dit, frames = networks.device, networks.dit, settings.chunk_size
    rng, tokens = np.random.default_rng(0), clip.token_grid[0] * clip.token_grid[1]

    def normal(*shape: int) -> Tensor:
        return device.upload(rng.standard_normal(shape, np.float32))

    latents, condition = (normal(n, frames, *clip.latent_size) for n in (LATENT_CHANNELS, _CONDITION_CHANNELS))
    rays = cast(normal(frames * tokens, RAY_WIDTH), networks.dtype)
    text = dit.read(normal(_PROMPT_TOKENS, networks.checkpoint.config.dit.text_dim))
    slots = clip.latent_frames if settings.window < 0 else settings.window
    past = dit.new_memory(tokens, slots, settings.sink)
    history = range(0, slots, frames)
    for first_frame in history:
        dit.remember(latents, dit.context(first_frame, condition, rays, text), past)
    frame, stream = normal(LATENT_CHANNELS, 1, *clip.latent_size), Stream()
    for _ in range(3):
        list(networks.decoder(frame, stream))

    def run() -> list[Tensor]:
        flow = dit(latents, 500, dit.context(history[-1] + frames, condition, rays, text), past)
        *_, picture = networks.decoder(frame, Stream(dict(stream.frames)))
        return [flow, picture]

    return run


def _agree(got: list[Array], expected: list[Array], precision: Precision) -> bool:
    limits = _AGREEMENT_INT8 if precision == "int8" else _AGREEMENT, _AGREEMENT  # the flow's, and the picture's
    pairs = zip(got, expected, limits, strict=True)
    return all(np.linalg.norm(a - b) <= limit * np.linalg.norm(b) for a, b, limit in pairs)


def trials(
    device: Device, config: ModelConfig, precision: Precision, clip: Clip, settings: Settings
) -> Iterator[list[Measured]]:
    """The defaults' times, then those of each further rank of candidates; none for a rank whose results are wrong."""
    dit = dataclasses.replace(config.dit, layers=1, ssm=None, ssm_blocks=())
    run = _workload(Networks(synthesize(dataclasses.replace(config, dit=dit)), device, precision), clip, settings)
    expected: list[Array] = []
    clock = Clock(device)
    for rank in itertools.count():
        samples = []
        with tuning_of(device).trial(rank) as tried:
            outputs = [tensor.numpy().astype(np.float32) for tensor in run()]
            if not tried:
                return
            clock.wind_up()
            for _ in range(_SAMPLES):
                with device.profile() as timings:
                    run()
                seconds: defaultdict[str, float] = defaultdict(float)
                for timing in timings:
                    seconds[timing.label] += timing.seconds
                samples.append(seconds)
        expected = expected or outputs
        measured = [Measured(key, tile, float(np.median([s[key] for s in samples]))) for key, tile in tried.items()]
        measured = [each for each in measured if each.seconds]  # some ran only once, and were cached
        yield measured if _agree(outputs, expected, precision) else []


def fastest(defaults: list[Measured], others: list[Measured]) -> list[Measured]:
    """For each problem, the default unless another tile is clearly faster."""
    return [
        min(
            [default, *(m for m in others if m.problem == default.problem and m.seconds < _MARGIN * default.seconds)],
            key=lambda measured: measured.seconds,
        )
        for default in defaults
    ]
