"""Stages that bring their own PyTorch function and cases, and need no checkpoint."""

from port.verify.library import backward, conv2d, ssm, transformer
from port.verify.stage import Stage

STAGES: list[Stage] = [
    ssm.SCAN,
    ssm.MIXERS,
    ssm.LONG_SCAN,
    conv2d.CONV2D,
    conv2d.CAMERA_PATCH,
    transformer.LINEAR,
    transformer.TRANSFORMER_BLOCK,
    backward.LINEAR_BACKWARD,
    backward.RELU_BACKWARD,
]
