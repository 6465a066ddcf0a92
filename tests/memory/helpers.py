"""A CPU adapter that passes for a card with a chosen amount of memory."""

import dataclasses

from port.gpu import Hardware
from port.gpu.vulkan import MemoryUse
from port.models.lingbot import dry_run, memory
from port.planner.budget import default_budget


def pretend_memory(monkeypatch, gpu, told, real=None, unified=False):
    """The driver says that `told` bytes were free, and refuses buffers once we would hold more than `real`.

    The kernels stay the CPU's, which compile quickly: only the planner sees a card.
    """
    card = dataclasses.replace(gpu.hardware, kind="integrated" if unified else "discrete", total_memory=1 << 40)
    monkeypatch.setattr(Hardware, "memory_use", lambda _: MemoryUse(told - gpu.memory.held, gpu.memory.held))
    monkeypatch.setattr(memory, "default_budget", lambda _, held: default_budget(card, held))
    monkeypatch.setattr(dry_run.Run, "hardware", card)
    limit_driver(monkeypatch, gpu, real)


def limit_driver(monkeypatch, gpu, real):
    create = type(gpu._native).create_buffer

    def create_buffer(*, size, usage):
        if "STORAGE" in usage and real is not None and gpu.memory.held + size > real:
            raise RuntimeError("Not enough memory left.")
        return create(gpu._native, size=size, usage=usage)

    monkeypatch.setattr(gpu._native, "create_buffer", create_buffer)
