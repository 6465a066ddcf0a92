"""Where the server listens, and whose requests it answers."""

import errno
import ipaddress
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from port.errors import InputError


@dataclass(frozen=True)
class Listener:
    """A listening socket. One that other machines can reach has a token, with which every path must begin."""

    socket: socket.socket
    token: str | None

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def url(self) -> str:
        return f"http://{self._address}/{self.token}/" if self.token else f"http://{self._address}/"

    @property
    def tunnel(self) -> str:
        """The argument of `ssh -L`."""
        return f"{self.port}:{self._address}"

    @property
    def _address(self) -> str:
        host = self.socket.getsockname()[0]
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def refusal(self, path: str, headers: Mapping[str, str]) -> str | None:
        """Why a request is refused, if it is.

        Another site can point a name of its own at this machine, so without a token only loopback's names will do.
        Their port is free, since a tunnel's need not be ours, but a page must come from the port that it calls.
        """
        host = headers.get("Host", "")
        if self.token:
            given = path.removeprefix("/").partition("/")[0]
            if not (given.isascii() and secrets.compare_digest(given, self.token)):
                return "This address lacks the token. Open the whole address that `port play` printed."
        elif not _names_loopback(host):
            return "This server answers only as localhost or 127.0.0.1. Use an SSH tunnel, or start it with --host."
        foreign = headers.get("Origin") not in (None, f"http://{host}", f"https://{host}")
        embedded = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if foreign or (embedded and headers.get("Sec-Fetch-Dest") != "document"):
            return "This server answers only its own page."
        return None


def listen(host: str, port: int) -> Listener:
    """Port 0 is any free one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} names no address. Give one of this machine's, such as 127.0.0.1.") from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    try:
        listening = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} of {host}: {_fault(error)}") from error
    return Listener(listening, None if _is_loopback(listening.getsockname()[0]) else secrets.token_urlsafe(16))


def _fault(error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return "it is in use, perhaps by another `port play`. Give another with --port, or --port 0 for any free one."
    if error.errno == errno.EADDRNOTAVAIL:
        return "that is not this machine's address. Check --host."
    return f"{error.strerror}. Check --host and --port."


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return name == "localhost" or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
