"""Weights on disk, of any model: tensor files, folders and the Hub, and the ported format."""

from port.checkpoint.weights import Weights

__all__ = ["Weights"]
