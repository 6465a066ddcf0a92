"""Where upstream files come from: a folder on this computer, or a repository on the Hugging Face Hub."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from port.errors import CheckpointError
from port.models.lingbot.checkpoint.layout import FOLDERS, OTHER_MODELS, PART_OF_FOLDER, matters

_HUB_NAME = re.compile(
    r"(?:hf://|https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:(?:@|/tree/)([\w./-]+?))?/?", re.ASCII
)

_log = logging.getLogger(__name__)


class _UnreachableError(CheckpointError):
    """The Hub gave no verdict on a repository."""


class Folder:
    """A local folder. Given a network's file or subfolder, it is the release around it, with that path `chosen`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow links out of the folder
        folder = self.path if self.path.is_dir() else self.path.parent
        self.root = folder.parent if folder.name in (*PART_OF_FOLDER, *OTHER_MODELS) else folder
        self.chosen = "" if self.path == self.root else self.path.relative_to(self.root).as_posix()
        self.name = self.path.stem if self.path.is_file() else self.root.name

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def names(self) -> list[str]:
        paths = [path for folder in FOLDERS if (self.root / folder).is_dir() for path in (self.root / folder).iterdir()]
        return sorted(filter(matters, (path.relative_to(self.root).as_posix() for path in paths)))

    def fetch(self, name: str) -> Path:
        return self.root / name

    def fetch_all(self, names: Sequence[str]) -> Iterator[Path]:
        return map(self.fetch, names)

    def stamp(self) -> object:
        """Changes when a file that matters does."""
        paths = [path for path in (self.path, *map(self.fetch, self.names)) if path.is_file()]
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


class Repository:
    """A model on the Hub. All of its files come from one commit, and stay in Hugging Face's cache."""

    chosen = ""

    def __init__(self, repository: str, revision: str | None = None) -> None:
        self.repository, self.revision = repository, revision
        self.name = repository.partition("/")[2]

    def __str__(self) -> str:
        return self.repository + (f"@{self.revision}" if self.revision else "")

    @property
    def names(self) -> list[str]:
        return self._listing[1]

    def fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explaining(f"download {name} from"):
            return Path(hf_hub_download(self.repository, name, revision=self._listing[0]))

    def fetch_all(self, names: Sequence[str]) -> Iterator[Path]:
        """Downloads one file at a time, as they are asked for, and none unless all exist."""
        for name in filter(matters, names):
            if name not in self.names:
                raise CheckpointError(
                    f"{name} is missing from {self}: the upload, or its copy in Hugging Face's cache, is incomplete. "
                    "Check the connection, or try another revision."
                )
        return map(self.fetch, names)

    def stamp(self) -> object:
        """Never asks the network: a name, once converted, opens offline."""
        return str(self)

    @cached_property
    def _listing(self) -> tuple[str | None, list[str]]:
        from huggingface_hub import HfApi

        try:
            with self._explaining("open"):
                info = HfApi().model_info(self.repository, revision=self.revision, timeout=30)
        except _UnreachableError:
            if (snapshot := self._downloaded()) is None:
                raise
            _log.info("Hugging Face cannot be reached, so %s is read from %s.", self, snapshot)
            return snapshot.name, Folder(snapshot).names
        return info.sha, sorted(filter(matters, (file.rfilename for file in info.siblings or [])))

    def _downloaded(self) -> Path | None:
        """The folder of this revision in Hugging Face's cache. With no revision asked for, the latest will do."""
        from huggingface_hub import constants, errors, scan_cache_dir

        try:
            cached = scan_cache_dir(constants.HF_HUB_CACHE).repos
        except (errors.CacheNotFound, OSError):
            return None
        ours = [repo for repo in cached if (repo.repo_type, repo.repo_id) == ("model", self.repository)]
        copies = [c for repo in ours for c in repo.revisions if self.revision in (None, c.commit_hash, *c.refs)]
        return max(copies, key=lambda c: ("main" in c.refs, c.last_modified)).snapshot_path if copies else None

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError as error:
            raise CheckpointError(
                f"{self} is gated. Accept its licence on Hugging Face, then run `hf auth login` or set HF_TOKEN."
            ) from error
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
            raise CheckpointError(
                f"{self} is neither a path on this computer nor a model on Hugging Face that you can read. "
                "Check the spelling; for a private model, run `hf auth login`."
            ) from error
        except Exception as error:  # its HTTP client, and so its errors, differ between versions
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise _UnreachableError(
                f"Cannot {action} {self} on Hugging Face ({cause}). Check the connection and the free disk space "
                "and run the command again, or give the path of a local copy."
            ) from error


Store = Folder | Repository


def open_store(source: str | Path) -> Store:
    """A path that exists is local. So is any `Path`, and any text that starts in an existing folder."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own fails on a name such as ~draft
    if source and path.exists():
        return Folder(path)
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if match and not Path(path.parts[0]).exists():
        return Repository(match[1], match[2])
    raise CheckpointError(
        f"The checkpoint path '{source}' does not exist. Give a folder, a weights file or a Hugging Face name."
    )
