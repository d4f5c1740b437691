"""Network addresses, as the tasks of every kind of cluster write them."""

import socket
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


def split_address(address: str) -> tuple[str, str, int]:
    """The scheme, which may be empty, the host and the port of `[scheme://]host:port`."""
    scheme, _, rest = address.rpartition("://")
    try:
        parts = urlsplit(f"//{rest}")
        if parts.hostname and parts.port is not None and parts.netloc == rest and "@" not in rest:
            return scheme, parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f"An address must have the form [protocol://]host:port, got {address!r}.")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def ip_of(host: str) -> str:
    """The host's IP address, version 4 if it has one. An unknown name raises `socket.gaierror`."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
