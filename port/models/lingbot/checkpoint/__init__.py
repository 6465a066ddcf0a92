"""LingBot-World's checkpoints: its components, upstream's forms, and synthetic weights."""

from port.models.lingbot.checkpoint.model import Checkpoint

__all__ = ["Checkpoint"]
