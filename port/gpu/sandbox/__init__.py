"""Gives a porter's own kernel WebGPU's safety by rewriting its source, so that it runs on the same device as ours.

Dawn clamps indices and zeroes workgroup memory for a whole device or not at all, and `wgpu` cannot be asked to zero.
So the loader does both. Lines keep their numbers.
"""

from port.gpu.sandbox.clamping import clamp_indices
from port.gpu.sandbox.source import Source
from port.gpu.sandbox.zeroing import zero_workgroup_memory


def sandboxed(text: str) -> str:
    """For WGSL that compiles. Of any other, the result does not compile either, or `ValueError` is raised."""
    try:
        source = Source(text)
        clamp_indices(source)
        zero_workgroup_memory(source)
    except (LookupError, RecursionError) as error:
        raise ValueError("its declarations cannot be read") from error
    return source.edited()
