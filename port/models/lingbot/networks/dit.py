"""The diffusion transformer, with what is fixed for a timestep, a prompt or a chunk computed once."""

from dataclasses import dataclass

from port.config import DiTConfig
from port.gpu import Tensor
from port.models.lingbot.networks.attention import TextKV
from port.models.lingbot.networks.block import Block, Memory
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.networks.embeddings import (
    CameraEmbedding,
    Head,
    PatchEmbedding,
    TextEmbedding,
    TimeEmbedding,
    unpatchify,
)
from port.nn.loader import Loader
from port.nn.placement import Film, Kind
from port.ops.rope import Positions


@dataclass(frozen=True)
class Modulation:
    """Every block's and the head's modulation at one timestep."""

    blocks: list[Tensor]
    head: Tensor


@dataclass(frozen=True)
class ChunkContext:
    """What all five calls on a chunk share."""

    positions: Positions
    condition_share: Tensor
    films: list[Film]
    text: list[TextKV]


class DiT:
    def __init__(self, w: Loader, config: DiTConfig) -> None:
        self.device, self.placement, self._int8 = w.device, w.placement, w.int8
        self.patch_embedding = PatchEmbedding(w.at("patch_embedding"))
        self.camera_embedding = CameraEmbedding(w)
        self.time_embedding = TimeEmbedding(w)
        self.text_embedding = TextEmbedding(w.at("text_embedding"))
        self.blocks = [Block(w.at(f"blocks.{index}"), config) for index in range(config.layers)]
        self.head = Head(w.at("head"))
        self._modulations: dict[int, Modulation] = {}

    def new_memory(self, frame_tokens: int, slots: int, sink: int) -> list[Memory]:
        """What the blocks carry from chunk to chunk. `slots` is the window, or the clip's frames if they are fewer."""
        return [self._placed(n, block.new_memory(frame_tokens, slots, sink)) for n, block in enumerate(self.blocks)]

    def read(self, encoded: Tensor) -> list[TextKV]:
        """The text encoder's output as each block's keys and values."""
        text = self.text_embedding(encoded)
        return [block.cross_attn.read(text) for block in self.blocks]

    def context(self, first_frame: int, condition: Tensor, rays: Tensor, text: list[TextKV]) -> ChunkContext:
        """condition: [20, C, h, w]; rays: [L, 1536]; text: from `read`."""
        _, frames, height, width = condition.shape
        positions = Positions.of(self.device, first_frame, (frames, height // 2, width // 2))
        camera = self.camera_embedding(rays)
        films = [
            self.placement.film(f"blocks.{n}", block.camera.prepare, camera, 1 if self._int8 else 2)
            for n, block in enumerate(self.blocks)
        ]
        return ChunkContext(positions, self.patch_embedding.condition(condition), films, text)

    def modulation(self, timestep: int) -> Modulation:
        if timestep not in self._modulations:
            e, e0 = self.time_embedding(timestep)
            self._modulations[timestep] = Modulation([b.modulate(e0) for b in self.blocks], self.head.modulate(e))
        return self._modulations[timestep]

    def __call__(self, noisy: Tensor, timestep: int, chunk: ChunkContext, past: list[Memory]) -> Tensor:
        """f32 [16, C, h, w] → the flow, of the same shape."""
        time = self.modulation(timestep)
        x = self._run_blocks(noisy, time, chunk, past, len(self.blocks), clean=False)
        return unpatchify(self.head(x, time.head), chunk.positions.grid)

    def remember(self, latents: Tensor, chunk: ChunkContext, past: list[Memory]) -> None:
        """The clean pass: leave the finished chunk in `past`."""
        time = self.modulation(0)
        x = self._run_blocks(latents, time, chunk, past, len(self.blocks) - 1, clean=True)
        self.blocks[-1].remember(x, time.blocks[-1], chunk.positions, past[-1])

    def _placed(self, block: int, memory: Memory) -> Memory:
        if isinstance(memory, KVCache):
            for name in list(memory.tensors()):
                setattr(memory, name, self.placement.place(Kind.CACHE, f"blocks.{block}.{name}", getattr(memory, name)))
        return memory

    def _run_blocks(
        self, latents: Tensor, time: Modulation, chunk: ChunkContext, past: list[Memory], count: int, clean: bool
    ) -> Tensor:
        x = self.patch_embedding(latents, chunk.condition_share)
        for n, block in enumerate(self.blocks[:count]):
            x = block(x, time.blocks[n], chunk.films[n](), chunk.text[n], chunk.positions, past[n], clean)
        return x
