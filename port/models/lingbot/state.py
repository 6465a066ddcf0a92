"""What a simulation carries between chunks, as named arrays on the host."""

from collections.abc import Iterator, Mapping

import numpy as np

from port.gpu import Array, Tensor
from port.gpu.tensor import NUMPY
from port.models.lingbot.condition import condition_shape
from port.models.lingbot.config import TEXT_ROWS, Settings
from port.models.lingbot.loaded import Networks
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.simulation import Encoded, Simulation, Start


class StateError(Exception):
    """The arrays are not the state of this model at this size."""


def state_of(simulation: Simulation) -> Iterator[tuple[str, Array]]:
    """Each array is read from the device when it is asked for."""
    simulation.finish_encoding()
    yield "text", simulation.text.encoded
    yield "condition", simulation.condition.frames.numpy()
    for name, tensor, rows in _memory(simulation):
        yield name, tensor[:rows].numpy()
    for path, frames in simulation.stream.frames.items():
        yield f"decoder.{path}", np.stack([frame.numpy() for frame in frames]) if frames else np.empty(0, np.float32)


def restored(
    networks: Networks, start: Start, settings: Settings, frame: int, state: Mapping[str, Array]
) -> Simulation:
    """The simulation that gave `state` after `frame` latent frames."""
    left, device = dict(state), networks.device

    def take(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        array = left.pop(name, None)
        if array is None or (array.shape, array.dtype) != (shape, dtype):
            raise StateError(f"{name} is missing, or is not {dtype} {list(shape)}")
        return array

    tokens = int(np.clip(len(np.atleast_1d(left.get("text", ()))), 1, TEXT_ROWS))
    text = take("text", (tokens, networks.checkpoint.config.text.dim), NUMPY["f32"]).copy()
    condition = take("condition", condition_shape(start.latent_frames, start.height, start.width), NUMPY["f32"])
    simulation = Simulation(networks, start, settings, Encoded(text, condition))
    simulation.frame = frame
    for name, tensor, rows in _memory(simulation):
        whole = np.zeros(tensor.shape, NUMPY[tensor.dtype])
        if name.endswith(".k_mean"):  # format 1 has none, and its keys were kept whole
            left.setdefault(name, whole)
        whole[:rows] = take(name, (rows, *tensor.shape[1:]), whole.dtype)
        device.write(tensor, whole)
    if bool(left) != bool(frame):
        raise StateError(f"the decoder's frames are not those of latent frame {frame}")
    for name, frames in left.items():
        if not name.startswith("decoder.") or frames.ndim not in (1, 4) or len(frames) > 2:
            raise StateError(f"{name} is not a layer's carried frames")
        path = name.removeprefix("decoder.")
        simulation.stream.frames[path] = []
        for carried in frames:  # a quantised world's are f16 or f32, by the device that saved them
            simulation.stream.push(path, device.upload(carried.astype(NUMPY[networks.dtype])))
    device.trim()
    return simulation


def _memory(simulation: Simulation) -> Iterator[tuple[str, Tensor, int]]:
    """The blocks' tensors, each with the number of its rows that have been written. The rest may hold anything."""
    if not simulation.frame:
        return
    for block, memory in enumerate(simulation.past):
        for name, tensor in memory.tensors().items():
            rows = len(tensor)
            if isinstance(memory, KVCache) and rows == memory.slots * memory.frame_tokens:
                rows = min(simulation.frame, memory.slots) * memory.frame_tokens
            yield f"blocks.{block}.{name}", tensor, rows
