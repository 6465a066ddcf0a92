"""What `port tune` times: one DiT block and the decoder, at the sizes of a real run."""

import dataclasses
from collections.abc import Callable

import numpy as np

from port.bench.tune import Workload
from port.gpu import Device, Tensor
from port.models.lingbot.bench.e2e import with_any_decoder
from port.models.lingbot.checkpoint.synth import synthesize
from port.models.lingbot.config import ModelConfig, Settings
from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.loaded import Networks
from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.layers import Stream
from port.numerics import Numerics, Precision
from port.ops.camera import RAY_WIDTH
from port.ops.elementwise import cast

_AGREEMENT = 5e-3  # between two sets of tiles, which differ only in the order of rounding
_AGREEMENT_QUANTIZED = 3e-2  # a last bit decides which way a value is rounded, so they differ as two roundings do
_PROMPT_TOKENS = 80
_CONDITION_CHANNELS = 20


def workload(
    device: Device, config: ModelConfig, precision: Precision, clip: Clip, settings: Settings, decoder: str = "wan"
) -> Workload:
    dit = dataclasses.replace(config.dit, layers=1, ssm=None, ssm_blocks=())
    checkpoint = with_any_decoder(synthesize(dataclasses.replace(config, dit=dit)), decoder, None)
    networks = Networks(checkpoint, device, precision)
    flow_tolerance = _AGREEMENT_QUANTIZED if Numerics.of(precision).quantized else _AGREEMENT
    passes = [settings.chunk_size, 1] if settings.cleans_newest(config.dit) else [settings.chunk_size]
    return Workload(_steady_state(networks, clip, settings, passes), (*[flow_tolerance] * len(passes), _AGREEMENT))


def _steady_state(networks: Networks, clip: Clip, settings: Settings, passes: list[int]) -> Callable[[], list[Tensor]]:
    """A DiT call on a full cache for each number of frames in `passes`, and one latent frame decoded in mid-stream."""
    device, dit, frames = networks.device, networks.dit, settings.chunk_size
    rng, tokens = np.random.default_rng(0), clip.token_grid[0] * clip.token_grid[1]

    def normal(*shape: int) -> Tensor:
        return device.upload(rng.standard_normal(shape, np.float32))

    def inputs(count: int) -> tuple[Tensor, Tensor, Tensor]:
        latents, condition = (normal(n, count, *clip.latent_size) for n in (LATENT_CHANNELS, _CONDITION_CHANNELS))
        return latents, condition, cast(normal(count * tokens, RAY_WIDTH), networks.dtype)

    calls = [inputs(count) for count in passes]
    latents, condition, rays = calls[0]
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
        flows = [
            dit(x, 500, dit.context(history[-1] + frames, own_condition, own_rays, text), past)
            for x, own_condition, own_rays in calls
        ]
        *_, picture = networks.decoder(frame, Stream(dict(stream.frames)))
        return [*flows, picture]

    return run
