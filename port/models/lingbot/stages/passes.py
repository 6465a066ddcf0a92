"""Works out, from the tensors of one pass through the DiT, what the port's modules must be handed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.networks.attention import TextKV
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.networks.quantized import ByteCache
from port.models.lingbot.stages.common import rows
from port.models.lingbot.stages.session import Session, block_of
from port.models.mamba.mixers import MixerState
from port.ops.rope import Positions
from port.verify.dump import Call
from port.verify.session import NotRecordedError

PASS = ("patch_embedding", "time_embedding", "time_projection", "text_embedding")
"""The modules whose calls say where a pass lies in the clip, and with what timestep and text."""

_SLOWEST_RATE = 10000.0 ** (-127 / 128)


def prompt_rows(text_embedding: Call) -> int:
    """The rows of the prompt, before the zeros that pad it."""
    return int(np.flatnonzero(rows(text_embedding.input).any(axis=1)).max(initial=0)) + 1


@dataclass(frozen=True)
class Pass:
    """The `index`-th call of the DiT."""

    session: Session
    index: int

    def get(self, module: str) -> Call | None:
        return self.session.dump.call(module, self.index)

    def __getitem__(self, module: str) -> Call:
        if call := self.get(module):
            return call
        raise NotRecordedError(f"Some checks need {module}, which the dump does not hold.")

    @property
    def timestep(self) -> int:
        """Read back from the slowest of the sinusoids, which turns by a tenth of a radian over all timesteps."""
        cosines, sines = np.split(rows(self["time_embedding"].input)[0].astype(np.float64), 2)
        return round(float(np.arctan2(sines[-1], cosines[-1]) / _SLOWEST_RATE))

    @property
    def clean(self) -> bool:
        """A recording does not number its steps, but only the clean pass has timestep 0."""
        step = self["time_embedding"].where.get("step")
        return self.timestep == 0 if step is None else step == len(self.session.settings.timestep_indices)

    @cached_property
    def earlier_clean_passes(self) -> list["Pass"]:
        passes = (Pass(self.session, call.index) for call in self.session.dump.modules.get("time_embedding", ()))
        return [other for other in passes if other.index < self.index and other.clean]

    @property
    def skips_frames(self) -> bool:
        """Whether it is a clean pass on the newest frame alone, which leaves the others to the pass before."""
        return self.session.settings.cleans_newest(self.session.checkpoint.config.dit) and self.clean

    @property
    def caching_passes(self) -> list["Pass"]:
        """The earlier passes whose keys and values are in the cache, in order."""
        cleans = self.earlier_clean_passes
        last_steps = [Pass(self.session, clean.index - 1) for clean in (*cleans, self) if clean.skips_frames]
        return sorted([*cleans, *last_steps], key=lambda step: step.index)

    @cached_property
    def positions(self) -> Positions:
        frames, height, width = self["patch_embedding"].output.array.shape[-3:]
        chunk = self["time_embedding"].where.get("chunk", len(self.earlier_clean_passes))
        size = self.session.settings.chunk_size if self.skips_frames else frames
        first_frame = size * (chunk + 1) - frames
        return Positions.of(self.session.target.device, first_frame, (frames, height, width))

    @property
    def end_frame(self) -> int:
        return self.positions.first_frame + self.positions.grid[0]

    @property
    def text_embedding(self) -> Call:
        """A model may embed the text in its first pass only."""
        return self.get("text_embedding") or Pass(self.session, 0)["text_embedding"]

    def memory_sizes(self, latent_frames: int) -> tuple[int, int, int]:
        """The arguments of `new_memory` for a clip of this length."""
        settings, (_, height, width) = self.session.settings, self.positions.grid
        return height * width, settings.slots(latent_frames), settings.sink

    def time(self, module: str) -> Tensor:
        """The modulation of the block that holds `module`."""
        block = self.session.block(module)
        e0 = self["time_projection"].output.array.reshape(-1, *block.modulation.shape)[0]
        return block.modulate(self.session.target.f32(e0))

    def text(self, module: str) -> TextKV:
        """From the distinct rows of the embedded text or, if only the block was recorded, from all 512."""
        if "text_embedding" in self.session.dump.modules:
            embedded = rows(self.text_embedding.output)[: prompt_rows(self.text_embedding) + 1]
        else:
            keys = f"{block_of(module)}.cross_attn.k"
            embedded = rows((self.get(keys) or Pass(self.session, 0)[keys]).input)
        return self.session.block(module).cross_attn.read(self.session.target.operand(embedded))

    def empty_cache(self, module: str) -> KVCache:
        return self.session.block(module).self_attn.new_memory(*self.memory_sizes(self.end_frame))

    def memory(self, module: str) -> KVCache | MixerState:
        """What the block carries into this pass."""
        if self.session.block(module).ssm is None:
            return self.cache(module)
        _, *state = self[f"{block_of(module)}.ssm"].inputs
        return MixerState(*(self.session.target.f32(golden.array) for golden in state))

    def golden_cache(self, attend: Call) -> KVCache:
        """Holds the keys and values that this call of the attention kernel was given."""
        target, cache = self.session.target, self.empty_cache(attend.module)
        k, v = (target.operand(golden.array).reshape(-1, *cache.k.shape[1:]) for golden in attend.inputs[1:])
        if isinstance(cache, ByteCache):
            cache.center(k[: self.positions.grid[0] * cache.frame_tokens])
        cache.write(cache.visible(self.end_frame), k, v)
        return cache

    def cache(self, module: str) -> KVCache:
        """The block's cache as this pass finds it: the golden one, or else built from the earlier clean passes."""
        path, target = f"{block_of(module)}.self_attn", self.session.target
        if attend := self.get(f"{path}.attend"):
            cache = self.golden_cache(attend)
            for _, kept in cache.runs(self.positions.first_frame, self.positions.grid[0]):
                blank = target.operand(np.full(cache.k[kept].shape, np.nan, np.float32))
                cache.write(kept, blank, blank)  # the port must write this chunk's entries itself
            return cache
        cache = self.empty_cache(module)
        for earlier in self.caching_passes:
            x = target.operand(rows(earlier[f"{path}.q"].input))
            self.session.block(module).self_attn.remember(x, earlier.positions, cache)
        return cache
