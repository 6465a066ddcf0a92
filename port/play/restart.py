"""What one run of the server leaves for the next on the same address, so that a page that stays open can go on.

While no server runs, any local user can listen on its port and be sent the old token. So a token serves one run only.
Each run draws the next one's identity and tells its page, which keeps the new token to itself until a server answers
with the new name.
"""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path

import platformdirs
from pydantic import BaseModel, Field, ValidationError

from port.io.checksums import key_of

_MAX_RECORDINGS = 100


class Identity(BaseModel, frozen=True):
    """`name` is told to anyone who asks. `token` begins every path."""

    name: str = Field(default_factory=lambda: secrets.token_urlsafe(16))
    token: str = Field(default_factory=lambda: secrets.token_urlsafe(16))


class _Handover(BaseModel):
    identity: Identity = Field(default_factory=Identity)
    folder: str = ""  # a hash of the path
    recordings: dict[str, int] = {}


class Run:
    """`recordings` has the file name and the frames of each that this run, or one before it, made in `folder`."""

    def __init__(self, address: str, folder: Path) -> None:
        name = key_of(socket.gethostname(), address)[:16]  # machines may share a home
        self._file = platformdirs.user_state_path("worldport") / "play" / f"{name}.json"
        self._folder = key_of(os.path.realpath(folder))
        handover = self._take()
        self.identity, self.successor = handover.identity, Identity()
        earlier = list(handover.recordings.items())[-_MAX_RECORDINGS:] if handover.folder == self._folder else []
        self.recordings = {name: frames for name, frames in earlier if (folder / name).is_file()}
        self._leave()

    def add_recording(self, name: str, frames: int) -> None:
        self.recordings = self.recordings | {name: frames}  # not in place: another thread reads it
        self._leave()

    def _take(self) -> _Handover:
        """One that cannot be removed is not used, or its token would serve twice."""
        try:
            text = self._file.read_bytes()
            self._file.unlink()
            return _Handover.model_validate_json(text)
        except (OSError, ValidationError):
            return _Handover()

    def _leave(self) -> None:
        """If this fails, a page asks for the next run's address."""
        handover = _Handover(identity=self.successor, folder=self._folder, recordings=self.recordings)
        with suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
            self._file.write_text(handover.model_dump_json(), encoding="utf-8")
