"""From the request that the command line builds to a game."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.clip import check_endless
from port.models.lingbot.inputs.trained import Trained, read_trained
from port.models.lingbot.request import Request
from port.numerics import Precision
from port.play.game import Example, Game, frame_size
from port.play.quality import Ladder, Worlds

logger = logging.getLogger(__name__)


def open_game(
    request: Request,
    example: Path | None,
    defaults: Settings,
    open_worlds: Callable[[], Worlds],
    precision: Precision | None = None,
) -> Game:
    """Bad inputs are refused before `open_worlds`, which may take minutes, and so with provisional `defaults`."""
    picture, prompt = request.read_picture(example), request.read_prompt(example) or ""
    lens, trained = request.read_lens(example, picture), read_trained(example)
    settings = request.settings.over(defaults)
    check_endless(settings)
    _warn_of_unknown_size(trained, settings)
    if picture is not None:
        picture = trained.fit(picture)
        frame_size(picture, settings)

    worlds = open_worlds()
    settings = request.settings.over(worlds.checkpoint.defaults)
    check_endless(settings)
    ladder = Ladder(worlds, request.settings, precision, request.seed, lens)
    name = worlds.checkpoint.name
    return Game(name, ladder.begin, settings, picture, prompt, _read_example(example), trained, ladder)


def _warn_of_unknown_size(trained: Trained, settings: Settings) -> None:
    if trained.size and frame_size(np.empty(trained.size[::-1]), settings) != trained.size[::-1]:
        logger.warning("This model was trained only on frames of %d×%d. Leave --max-area out.", *trained.size)


def _read_example(folder: Path | None) -> Example | None:
    nothing_given = Request()
    picture = nothing_given.read_picture(folder)
    return None if picture is None else Example(picture, nothing_given.read_prompt(folder) or "")
