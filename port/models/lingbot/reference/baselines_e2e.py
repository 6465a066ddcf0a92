"""Times one steady chunk of the reference: its steps, the clean pass, the decoder and the frames' trip to the host.

Only time is measured, so the weights, cache and inputs are drawn on the device and no earlier chunk is made.
"""

import gc
import statistics
import time
from typing import Any

import torch
from torch import Tensor, nn

from port.models.lingbot.checkpoint.draws import distribution
from port.models.lingbot.config import HEAD_DIM, ModelConfig, Settings
from port.models.lingbot.reference.cache import KVCache
from port.models.lingbot.reference.camera import Plucker
from port.models.lingbot.reference.dit import DiT
from port.models.lingbot.reference.pipeline import clean_pass, to_bytes
from port.models.lingbot.reference.sampler import Sampler, schedule
from port.models.taehv.checkpoint import seeded_weights
from port.models.taehv.config import TaehvConfig
from port.models.taehv.reference import Taehv
from port.models.wan_vae.config import LATENT_CHANNELS
from port.models.wan_vae.reference import Stream, Vae
from port.reference.baselines import synchronize
from port.reference.baselines_attention import fastest_attention
from port.reference.weights import load

_TIMED_CHUNKS = 3
_CONDITION_CHANNELS = 20
_TINY = TaehvConfig()


class SteadyChunk:
    """Chunk `index` of a clip. `stream_type` is that of the residual stream, the norms and the VAE."""

    def __init__(
        self,
        device: torch.device,
        config: ModelConfig,
        settings: Settings,
        size: tuple[int, int],
        index: int,
        stream_type: torch.dtype,
        tiny: bool = False,
    ) -> None:
        with torch.device("meta"):
            self.dit = DiT(config.dit).to(stream_type).cast_products(torch.bfloat16)
            self.vae = Vae(config.vae).to(stream_type)
        _draw_weights(self.dit, config, "dit", device)
        _draw_weights(self.vae, config, "vae", device)
        self.tiny = load(lambda: Taehv(_TINY), seeded_weights(_TINY), device, stream_type) if tiny else None

        self.settings = settings
        self.size, self.steps, self.first = size, schedule(settings), index * settings.chunk_size
        frames, tokens = settings.chunk_size, (size[0] // 16) * (size[1] // 16)
        self.cache = self.dit.new_cache(self.first + frames, tokens, settings)
        for memory in self.cache:
            if isinstance(memory.past, KVCache):
                memory.past.keys.normal_()
                memory.past.values.normal_()
        self.queries, self.keys = frames * tokens, settings.slots(self.first + frames) * tokens

        like = torch.empty(0, device=device, dtype=stream_type)
        self.condition = like.new_empty(_CONDITION_CHANNELS, frames, size[0] // 8, size[1] // 8).normal_()
        self.text = like.new_empty(1, config.dit.text_dim).normal_()
        self.poses = torch.eye(4, device=device).repeat(frames, 1, 1)
        self.intrinsics = torch.tensor([size[0], size[0], size[1] / 2, size[0] / 2], device=device)
        self.stream: Stream = {}

    def prime(self) -> None:
        """Leave the prompt's keys in the cache and a clip's first frame in the decoder's stream."""
        x = self._noise()
        self.dit(torch.cat([x, self.condition]), 0, self._rays(), self.text, self.cache, self.first, True)
        self.decode(x[:, :1])

    def denoise(self) -> Tensor:
        rays, x = self._rays(), self._noise()
        for step, following in zip(self.steps, [*self.steps[1:], None], strict=True):
            flow = self.dit(torch.cat([x, self.condition]), step.t, rays, self.text, self.cache, self.first, False)
            x = Sampler()(x, flow, self._noise(), step, following)
        clean_pass(self.dit, torch.cat([x, self.condition]), rays, self.text, self.cache, self.first, self.settings)
        return x

    def decode(self, latents: Tensor) -> Tensor:
        if self.tiny:  # each chunk as a clip of its own, which is the same work
            frames: Tensor = self.tiny.decoder(latents.transpose(0, 1).to(self.condition.dtype))
            return (255 * frames.clamp(0, 1)).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu()
        return to_bytes(torch.cat(list(self.vae.decode(latents, self.stream)), dim=1)).cpu()

    def _rays(self) -> Tensor:
        return Plucker().forward(self.poses, self.intrinsics, *self.size)

    def _noise(self) -> Tensor:
        return torch.randn_like(self.condition[:LATENT_CHANNELS])


def time_chunk(
    device: torch.device,
    row: str,
    config: ModelConfig,
    settings: Settings,
    size: tuple[int, int],
    index: int,
    tiny: bool = False,
) -> dict[str, Any]:
    """`row` is "upstream" (eager, bf16 products, an f32 stream, the VAE in TF32) or "best" (all bf16, compiled)."""
    best, start = row == "best", time.perf_counter()
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    chunk = SteadyChunk(device, config, settings, size, index, torch.bfloat16 if best else torch.float32, tiny)
    q, k = (
        torch.randn(rows, config.dit.heads, HEAD_DIM, device=device, dtype=torch.bfloat16)
        for rows in (chunk.queries, chunk.keys)
    )
    with fastest_attention(q, k, k) as attention:
        del q, k
        chunk.prime()
        if best:
            _tune(chunk)
        _lap(chunk, device)
        setup = time.perf_counter() - start
        laps = [_lap(chunk, device) for _ in range(_TIMED_CHUNKS)]
    return {
        "seconds_per_chunk": statistics.median(map(sum, laps)),
        "dit_seconds": statistics.median(dit for dit, _ in laps),
        "vae_seconds": statistics.median(vae for _, vae in laps),
        "setup_seconds": setup,
        "attention": attention,
        "peak_gpu_bytes": torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None,
    }


def _tune(chunk: SteadyChunk) -> None:
    from port.models.lingbot.reference.baselines_compiled import compile_decoder, compile_dit

    torch.backends.cudnn.benchmark = True
    compile_dit(chunk.dit, chunk.cache)
    if chunk.tiny:
        chunk.tiny.decoder.compile()
    else:
        compile_decoder(chunk.vae.decoder)


def _lap(chunk: SteadyChunk, device: torch.device) -> tuple[float, float]:
    """Wall-clock seconds of the DiT and of the decoder."""
    synchronize(device)
    start = time.perf_counter()
    latents = chunk.denoise()
    synchronize(device)
    middle = time.perf_counter()
    chunk.decode(latents)
    return middle - start, time.perf_counter() - middle


def _draw_weights(network: nn.Module, config: ModelConfig, part: str, device: torch.device) -> None:
    """Scaled like synthetic weights: a GPU's clock depends on the values that it multiplies."""
    for name, weight in network.to_empty(device=device).requires_grad_(False).eval().named_parameters():
        weight.normal_(*distribution(config, part, name, tuple(weight.shape)))
