"""Where the server listens, and whose requests it answers."""

import errno
import ipaddress
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from port.errors import InputError


@dataclass(frozen=True)
class Listener:
    socket: socket.socket

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        return ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback

    @property
    def address(self) -> str:
        host = self.socket.getsockname()[0]
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def url(self, token: str) -> str:
        return f"http://{self.address}/{token}/"


def refusal(token: str, path: str, headers: Mapping[str, str]) -> str | None:
    """Why a request is refused, if it is.

    Every path must begin with the token, on loopback too, which other users of the machine can reach. Any host name
    and port will do, since a tunnel's need not be ours, but a page must come from the one that it calls.
    """
    given = path.removeprefix("/").partition("/")[0]
    if not (given.isascii() and secrets.compare_digest(given, token)):
        return "This address lacks the token, which is new at each start. Open the address that `port play` printed."
    host = headers.get("Host", "")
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
    return Listener(listening)


def _fault(error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return "it is in use, perhaps by another `port play`. Give another with --port, or --port 0 for any free one."
    if error.errno == errno.EADDRNOTAVAIL:
        return "that is not this machine's address. Check --host."
    return f"{error.strerror}. Check --host and --port."
