"""What a small model says of its own limits, in `trained.json` beside its example."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, PositiveInt, ValidationError

from port.errors import CheckpointError

TRAINED = "trained.json"

logger = logging.getLogger(__name__)


class Trained(BaseModel, frozen=True):
    """Without the file, a model takes any shape of picture and any word."""

    size: tuple[PositiveInt, PositiveInt] | None = None
    """The width and height of every frame that it saw. Frames of another shape smear within a second."""

    looks: dict[str, list[str]] = {}
    """Each look that a prompt can choose, and the words that choose it. Other words do nothing."""

    def fit(self, picture: np.ndarray) -> np.ndarray:
        """The middle of uint8 `[H, W, 3]`, in the shape that the model knows."""
        if self.size is None:
            return picture
        (height, width), (known_width, known_height) = picture.shape[:2], self.size
        if width * known_height == height * known_width:
            return picture
        logger.info("This world knows only frames of %d×%d, so the picture is cropped to that shape.", *self.size)
        return np.array(ImageOps.fit(Image.fromarray(picture), self.size))


def read_trained(example: Path | None) -> Trained:
    if example is None or not (path := example / TRAINED).exists():
        return Trained()
    try:
        return Trained.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise CheckpointError(f"{path} is not valid: {error.errors()[0]['msg']}. Correct or remove it.") from error
