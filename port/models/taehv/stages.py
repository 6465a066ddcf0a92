"""The tiny decoder as a stream, against the reference on the whole clip. Narrow seeded weights keep the dump small."""

import numpy as np

from port.models.taehv.checkpoint import seeded_weights
from port.models.taehv.config import TaehvConfig, Variant
from port.models.taehv.decoder import Decoder
from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.layers import Stream
from port.nn.loader import Loader
from port.numerics import Numerics
from port.verify.stage import Case, Stage, Target


def _case(variant: Variant, widths: tuple[int, ...]) -> Case:
    def draw(rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = seeded_weights(TaehvConfig(widths), int(rng.integers(1 << 31)))
        inputs = {"latents": rng.standard_normal((LATENT_CHANNELS, 3, 3, 5)), **weights}
        return {name: array.astype(np.float32) for name, array in inputs.items()}

    return Case(variant, draw, {"widths": widths, "variant": variant})


def decode(target: Target, latents: np.ndarray, widths: object, variant: Variant, **weights: np.ndarray) -> np.ndarray:
    """In two calls, so that the frames which it carries count."""
    decoder, stream = Decoder(Loader(target.device, weights, Numerics.of(target.precision)), variant), Stream()
    frames = [frame for part in np.split(latents, [1], axis=1) for frame in decoder(target.f32(part), stream)]
    return np.stack([frame.numpy()[..., :3] for frame in frames])


_CASES = [_case("taehv", (64, 32, 16, 16)), _case("lighttae", (16, 16, 8, 8))]

STAGES = [Stage("tiny-decoder", "port.models.taehv.reference:decode", decode, _CASES)]
