"""Turns a PyTorch module into a graph, by running it once on the example. The only part that imports torch."""

from port.compiler.capture.source import Source

__all__ = ["Source"]
