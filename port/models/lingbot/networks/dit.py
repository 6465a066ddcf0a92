"""The diffusion transformer, with what is fixed for a timestep, a prompt or a chunk computed once."""

from dataclasses import dataclass
from functools import partial

from port.gpu import Tensor
from port.models.lingbot.config import DiTConfig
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
from port.models.lingbot.networks.placement import CACHE, Film, film
from port.nn.loader import Loader
from port.ops.elementwise import permute
from port.ops.rope import Positions


@dataclass(frozen=True)
class Modulation:
    """Every block's and the head's modulation at one timestep."""

    blocks: list[Tensor]
    head: Tensor


@dataclass(frozen=True)
class ChunkContext:
    """What all the calls on a chunk share."""

    positions: Positions
    camera: Tensor
    condition_share: Tensor
    films: list[Film]
    text: list[TextKV]


class DiT:
    def __init__(self, w: Loader, config: DiTConfig) -> None:
        self.device, self.placement, self._quantized = w.device, w.placement, w.numerics.quantized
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

    def context(
        self, first_frame: int, condition: Tensor, rays: Tensor, text: list[TextKV], turns: Tensor | None = None
    ) -> ChunkContext:
        """condition: [20, C, h, w]; rays: [L, 1536]; text: from `read`; turns: RoPE's table, if it is on the GPU."""
        _, frames, height, width = condition.shape
        grid = frames, height // 2, width // 2
        positions = (
            Positions.of(self.device, first_frame, grid) if turns is None else Positions(first_frame, grid, turns)
        )
        camera = self.camera_embedding(rays)
        films = [
            film(self.placement, f"blocks.{n}", block.camera.prepare, camera, 1 if self._quantized else 2)
            for n, block in enumerate(self.blocks)
        ]
        return ChunkContext(positions, camera, self.patch_embedding.condition(condition), films, text)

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

    def remember_newest(self, latents: Tensor, chunk: ChunkContext, past: list[Memory]) -> None:
        """The clean pass on the chunk's last frame. The others keep the keys and values of the last denoising step."""
        frames, rows, columns = chunk.positions.grid
        earlier, own = frames - 1, slice((frames - 1) * rows * columns, None)
        turns = self.device.clone(chunk.positions.turns[earlier:])  # the table begins with one row for each frame
        positions = Positions(chunk.positions.first_frame + earlier, (1, rows, columns), turns)
        camera = chunk.camera[own]
        films: list[Film] = [partial(block.camera, camera) for block in self.blocks]
        frame = permute(latents, (1, 0, 2, 3))[earlier].reshape(len(latents), 1, 2 * rows, 2 * columns)
        self.remember(frame, ChunkContext(positions, camera, chunk.condition_share[own], films, chunk.text), past)

    def _placed(self, block: int, memory: Memory) -> Memory:
        if isinstance(memory, KVCache):
            for name in list(memory.tensors()):
                setattr(memory, name, self.placement.place(CACHE, f"blocks.{block}.{name}", getattr(memory, name)))
        return memory

    def _run_blocks(
        self, latents: Tensor, time: Modulation, chunk: ChunkContext, past: list[Memory], count: int, clean: bool
    ) -> Tensor:
        x = self.patch_embedding(latents, chunk.condition_share)
        for n, block in enumerate(self.blocks[:count]):
            x = block(x, time.blocks[n], chunk.films[n](), chunk.text[n], chunk.positions, past[n], clean)
        return x
