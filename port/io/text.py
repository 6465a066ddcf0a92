"""Text files as people save them."""

import json
from pathlib import Path

from port.errors import InputError
from port.io.guard import check_input


def read_unicode(path: Path, most_bytes: int, if_longer: str) -> str:
    """UTF-8, UTF-16 or UTF-32. A legacy code page cannot be told apart, so it is refused."""
    try:
        check_input(path)
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > most_bytes:
        raise InputError(f"{path} is over {most_bytes >> 20} MiB. {if_longer}")
    try:
        return data.decode(json.detect_encoding(data))  # by the byte order mark, else by the zero bytes
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not Unicode text. Save it as plain text in UTF-8.") from error
