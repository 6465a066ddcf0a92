"""A release on the Hugging Face Hub."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from port.checkpoint.folders import Folder, Layout
from port.errors import CheckpointError

_MAIN = "main"

_log = logging.getLogger(__name__)


class _NoVerdictError(CheckpointError):
    """The Hub did not say whether it has a repository."""


class _Listing(NamedTuple):
    commit: str
    sizes: dict[str, int]  # of the files that matter


def download_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


class Repository:
    """A model on the Hub. All of its files come from one commit, and stay in Hugging Face's cache."""

    chosen = ""

    def __init__(self, repository: str, revision: str | None, layout: Layout) -> None:
        self.repository, self.revision, self.layout = repository, revision, layout
        self.name = repository.partition("/")[2]

    def __str__(self) -> str:
        return self.repository + (f"@{self.revision}" if self.revision else "")

    def respelled(self) -> "Repository":
        """NAME for NAME@main, and the other way round."""
        other = {None: _MAIN, _MAIN: None}.get(self.revision, self.revision)
        return Repository(self.repository, other, self.layout)

    @property
    def names(self) -> list[str]:
        return sorted(self._listing.sizes)

    def size(self, name: str) -> int:
        return self._listing.sizes.get(name, 0)

    def has_locally(self, name: str) -> bool:
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(self.repository, name, revision=self._listing.commit), str)

    def fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explaining(f"download {name} from"):
            path = Path(hf_hub_download(self.repository, name, revision=self._listing.commit))
        self._note_revision(path.parents[len(PurePosixPath(name).parts) + 1] / "refs")
        return path

    def fetch_all(self, names: Sequence[str]) -> Iterator[Path]:
        """Downloads one file at a time, as they are asked for, and none unless all exist."""
        for name in filter(self.layout.matters, names):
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
    def _listing(self) -> _Listing:
        try:
            return self._ask_for_listing()
        except _NoVerdictError:
            if (snapshot := self._downloaded()) is None:
                raise
        _log.info("Hugging Face gives no list of files, so %s is read from %s.", self, snapshot)
        folder = Folder(snapshot, self.layout)
        return _Listing(snapshot.name, {name: folder.size(name) for name in folder.names})

    def _ask_for_listing(self) -> _Listing:
        from huggingface_hub import HfApi

        with self._explaining("open"):
            info = HfApi().model_info(self.repository, revision=self.revision, files_metadata=True, timeout=30)
        files = [file for file in info.siblings or [] if self.layout.matters(file.rfilename)]
        return _Listing(info.sha or self.revision or _MAIN, {file.rfilename: file.size or 0 for file in files})

    def _note_revision(self, refs: Path) -> None:
        """Records which commit a branch or tag is, for use offline. The library does so only if asked by that name."""
        revision, commit = self.revision or _MAIN, self._listing.commit
        if revision != commit and ".." not in revision and not revision.startswith("/"):
            with suppress(OSError):  # a shared cache may be read-only
                (refs / revision).parent.mkdir(parents=True, exist_ok=True)
                (refs / revision).write_text(commit)

    def _downloaded(self) -> Path | None:
        """The folder of this revision in Hugging Face's cache. A copy that no revision names may stand for main."""
        from huggingface_hub import errors, scan_cache_dir

        try:
            cached = scan_cache_dir(download_folder()).repos
        except (errors.CacheNotFound, OSError):
            return None
        ours = [repo for repo in cached if (repo.repo_type, repo.repo_id) == ("model", self.repository)]
        copies = [copy for repo in ours for copy in repo.revisions]
        wanted = self.revision or _MAIN
        named = [copy for copy in copies if wanted in (copy.commit_hash, *copy.refs)]
        unnamed = [copy for copy in copies if wanted == _MAIN and not copy.refs]
        latest = max(named or unnamed, key=lambda copy: copy.last_modified, default=None)
        return latest.snapshot_path if latest else None

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its HTTP client, and so its errors, differ between versions
            raise self._explained(error, action) from error

    def _explained(self, error: Exception, action: str) -> CheckpointError:
        from huggingface_hub import errors

        status = _status(error)
        if isinstance(error, errors.GatedRepoError):
            return CheckpointError(
                f"{self} is gated. Accept its licence on Hugging Face, then run `hf auth login` or set HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return CheckpointError(f"{self.repository} has no branch, tag or commit {self.revision}. Check its name.")
        if status in (401, 403):  # to a stranger, the Hub does not tell a missing model from a private one
            return _NoVerdictError(
                f"Cannot {action} {self}: Hugging Face refuses access ({status}). Either it is no path here and no "
                "public model there, or your token has expired. Check the spelling, run `hf auth login`, and correct "
                "or unset HF_TOKEN."
            )
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            return CheckpointError(
                f"{self} is neither a path on this computer nor a model on Hugging Face that you can read. "
                "Check the spelling; for a private model, run `hf auth login`."
            )
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return _NoVerdictError(
            f"Cannot {action} {self} on Hugging Face ({cause}). Check the connection and the free disk space "
            "and run the command again, or give the path of a local copy."
        )


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the library may have wrapped in another."""
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(getattr(error, "response", None), "status_code", None)
