"""Which addresses may be used, and how. Whoever can talk to a Dask process can run code in it."""

from __future__ import annotations

import dataclasses
import ipaddress
import os
import socket
import ssl
from typing import Any

from everflow._src.distribute.addresses import LOOPBACK, ip_of, join_address, split_address

TLS_VARIABLES = ("EVERFLOW_TLS_CA", "EVERFLOW_TLS_CERT", "EVERFLOW_TLS_KEY")
INSECURE_VARIABLE = "EVERFLOW_INSECURE"


def is_loopback(host: str) -> bool:
    """Any name but localhost counts as remote, since what it resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclasses.dataclass(frozen=True)
class Protection:
    """The PEM files for mutual TLS, or with `insecure` the leave to do without beyond loopback."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        given = dict(zip(TLS_VARIABLES, (self.ca, self.cert, self.key), strict=True))
        if not any(given.values()):
            return
        if missing := [name for name, path in given.items() if not path]:
            raise ValueError(f"Mutual TLS needs a CA, a certificate and a key. Set {' and '.join(missing)}.")
        try:
            ssl.create_default_context(cafile=self.ca).load_cert_chain(str(self.cert), self.key, password="")
        except OSError as error:
            listed = ", ".join(f"{name}={path}" for name, path in given.items())
            raise ValueError(f"The files for mutual TLS cannot be used ({listed}): {error}") from None

    @staticmethod
    def from_environment(
        ca: str | None = None, cert: str | None = None, key: str | None = None, insecure: bool = False
    ) -> Protection:
        """The arguments that are given, and the environment's for the others."""
        word = os.environ.get(INSECURE_VARIABLE, "")
        if word not in ("", "0", "1"):
            raise ValueError(f"{INSECURE_VARIABLE} must be 0 or 1, got {word!r}.")
        found = [os.environ.get(name) or None for name in TLS_VARIABLES]
        return Protection(ca or found[0], cert or found[1], key or found[2], insecure or word == "1")

    @property
    def protocol(self) -> str:
        return "tls" if self.ca else "tcp"

    def check(self, host: str) -> None:
        if not (self.ca or self.insecure or is_loopback(host)):
            raise ValueError(
                f"{host} is not a loopback address, and anyone who can reach a Dask process can run code in "
                f"it. Set {', '.join(TLS_VARIABLES)} to PEM files for mutual TLS, or {INSECURE_VARIABLE}=1 "
                "if you trust the whole network."
            )

    def url(self, address: str) -> str:
        """Where Dask is to connect. TensorFlow's grpc:// stands for whichever protocol is set up."""
        scheme, host, port = split_address(address)
        if scheme not in ("", "grpc", "tcp", "tls"):
            raise ValueError(f"The protocol of {address!r} is not supported. Use grpc, tcp or tls.")
        if scheme in ("tcp", "tls") and scheme != self.protocol:
            state = "set" if self.ca else "not set"
            raise ValueError(f"{address!r} asks for {scheme}, but {', '.join(TLS_VARIABLES)} are {state}.")
        self.check(host)
        return f"{self.protocol}://{join_address(LOOPBACK if host == 'localhost' else host, port)}"

    def listening_host(self, host: str) -> str:
        """The one IP address to bind for `host`."""
        self.check(host)
        try:
            ip = ip_of(host)
        except socket.gaierror as error:
            raise ValueError(f"Cannot listen on {host!r}: {error}") from None
        if ipaddress.ip_address(ip).is_unspecified:
            raise ValueError(f"{host} stands for every interface. Name the address that peers are to use.")
        return ip

    def dask_arguments(self) -> dict[str, Any]:
        """Those of `distributed.Security`."""
        if not self.ca:
            return {"require_encryption": False}
        arguments: dict[str, Any] = {"require_encryption": True, "tls_ca_file": self.ca}
        for role in ("client", "scheduler", "worker"):
            arguments.update({f"tls_{role}_cert": self.cert, f"tls_{role}_key": self.key})
        return arguments
