"""Weights on disk: upstream's forms, the ported format and synthetic checkpoints."""

from port.checkpoint.foreign import text_encoder_from_transformers
from port.checkpoint.ported import save_ported
from port.checkpoint.weights import Checkpoint, Weights

__all__ = ["Checkpoint", "Weights", "save_ported", "text_encoder_from_transformers"]
