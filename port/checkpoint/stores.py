"""Where upstream files come from: a folder on this computer, or a repository on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from port.checkpoint.disk import Need, require_space
from port.checkpoint.folders import Folder, Layout
from port.checkpoint.fp8 import refuse_widened
from port.checkpoint.hub import Repository, download_folder
from port.checkpoint.tensor_files import INDEX, SUFFIXES, read_files, shard_set, shards_of
from port.checkpoint.weights import Entries
from port.errors import CheckpointError
from port.io.paths import user_path

Store = Folder | Repository

_HUB_NAME = re.compile(
    r"(?:hf://|https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:(?:@|/tree/)([\w./-]+?))?/?", re.ASCII
)
_HUB_FILE = re.compile(
    r"(?:hf://|https://huggingface\.co/)?(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:(?:@|/blob/|/resolve/)(?P<revision>[\w.-]+))?(?:[/:](?P<file>\w[\w./-]*))?/?(?:\?download=true)?",
    re.ASCII,
)


def open_store(source: str | Path, layout: Layout) -> Store:
    """A path that exists is local. So is any `Path`, and any text that starts in an existing folder."""
    path = user_path(source)
    if source and path.exists():
        return Folder(path, layout)
    match = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if match and not Path(path.parts[0]).exists():
        return Repository(match[1], match[2], layout)
    raise CheckpointError(
        f"The checkpoint path '{source}' does not exist. Give a folder, a weights file or a Hugging Face name."
    )


def fetch_file(source: str | Path, stem: str) -> Path:
    """One file of weights: a path, or OWNER/MODEL[@REVISION]/FILE or its address on the Hub.

    Given only the model there, it is the one whose name has `stem` in it.
    """
    path = user_path(source)
    if path.is_file():
        return path
    match = _HUB_FILE.fullmatch(source) if isinstance(source, str) else None
    if not match or Path(path.parts[0]).exists() or match["repository"].lower().endswith(SUFFIXES):
        raise CheckpointError(f"'{source}' is not a file. Give one, or OWNER/MODEL/FILE on Hugging Face.")
    file = match["file"]
    layout = Layout((str(PurePosixPath(file or "").parent),), ())
    repository = Repository(match["repository"], match["revision"], layout)
    names = [name for name in repository.names if (name == file if file else stem in name)]
    if len(names) != 1:
        held = ", ".join(names or repository.names) or "no weights"
        raise CheckpointError(f"'{source}' does not name one file. Give {repository}/FILE; there it has {held}.")
    return repository.fetch(names[0])


@dataclass(frozen=True)
class Found:
    """A file of a store: a tokenizer, or a network's index, first shard or only file."""

    store: Store
    name: str

    def path(self) -> Path:
        return self.store.fetch(self.name)

    def beside(self, name: str) -> str:
        return str(PurePosixPath(self.name).parent / name)

    def files(self) -> list[str]:
        indexed = self.name.endswith(INDEX)
        return [self.beside(name) for name in shards_of(self.path())] if indexed else shard_set(self.name)

    def read(self) -> Entries:
        entries = read_files(self.store.fetch_all(self.files()))
        refuse_widened(entries)
        return entries


def require_space_to_convert(found: Sequence[Found], output: Path) -> None:
    """Refuses a download that would not fit, or whose conversion would not. That is about as large as its files."""
    files = [(each.store, name) for each in found for name in each.files()]
    download = sum(store.size(name) for store, name in files if not store.has_locally(name))
    if download:
        converted = sum(store.size(name) for store, name in files)
        require_space([Need("the download", download_folder(), download), Need("the checkpoint", output, converted)])
