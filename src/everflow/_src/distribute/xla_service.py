"""XLA's coordination service. This is the one module that uses jax's private client for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from everflow._src.core import errors
from everflow._src.distribute.addresses import join_address
from everflow._src.distribute.lifelines import Address
from everflow._src.engines import runtime

_PATIENCE = 300  # seconds, for each step of the start and for a missing heartbeat


def start_service(address: Address, size: int) -> Any:
    """The server, which listens only at `address`, for as long as the result is kept."""
    from jax._src.lib import _jax

    return _jax.get_distributed_runtime_service(
        join_address(*address), size, heartbeat_timeout=_PATIENCE, shutdown_timeout=_PATIENCE
    )


class Client:
    """One worker's client. `explain` is called when the service cannot be reached, and may raise."""

    def __init__(self, address: Address, rank: int, explain: Callable[[], None]) -> None:
        from jax._src.lib import _jax

        self._rank = rank
        self._explain = explain
        with runtime.environment(no_grpc_proxy=address[0]):  # gRPC would go through `http_proxy`
            self._client = _jax.get_distributed_runtime_client(
                join_address(*address),
                rank,
                init_timeout=_PATIENCE,
                shutdown_timeout=_PATIENCE,
                heartbeat_timeout=_PATIENCE,
                shutdown_on_destruction=False,
            )

    @contextlib.contextmanager
    def introductions(self, host: str, size: int) -> Iterator[Any]:
        """Gives an XLA client that spans the workers, with gloo on `host`. Run a collective in the block.

        A registered client aborts its process when the service goes away, and Python cannot step in. So
        we deregister once gloo has found its peers. The store goes on working, but for its blocking read.
        """
        from jax._src.lib import _jax

        with self._translated_errors():
            self._client.connect()
            yield runtime.new_cpu_client(
                distributed_client=self._client,
                node_id=self._rank,
                num_nodes=size,
                collectives=_jax.make_gloo_tcp_collectives(self._client, hostname=host),
            )
            self._client.shutdown()

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as fault:
            message = str(fault).partition("\n")[0]
            if message.startswith("ALREADY_EXISTS"):
                raise errors.fail(errors.AlreadyExistsError, message) from None
            if message.startswith("NOT_FOUND"):
                raise errors.fail(errors.NotFoundError, message) from None
            self._explain()
            raise errors.fail(errors.UnavailableError, f"The cluster's store failed: {message}") from None

    def insert(self, key: str, value: bytes, overwrite: bool = False) -> None:
        with self._translated_errors():
            self._client.key_value_set_bytes(key, value, allow_overwrite=overwrite)

    def try_get(self, key: str) -> bytes | None:
        with contextlib.suppress(errors.NotFoundError), self._translated_errors():
            return self._client.key_value_try_get_bytes(key)
        return None

    def items(self, directory: str) -> list[tuple[str, bytes]]:
        """The keys that start with `directory` and a slash, with their values."""
        with self._translated_errors():
            return self._client.key_value_dir_get_bytes(directory)

    def delete(self, key: str) -> None:
        """Removes the key, and those below it."""
        with self._translated_errors():
            self._client.key_value_delete(key)
