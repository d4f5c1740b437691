"""What the parts of the service share: how pipelines travel, and what is refused."""

import pickle
from typing import Any, NoReturn

from everflow._src.core import errors
from everflow._src.distribute.tasks import nodes


def pickled(value: Any, what: str) -> bytes:
    nodes.import_dask()
    from everflow._src.distribute.tasks import pickling  # It needs a package that comes with Dask.

    try:
        return pickling.dumps(value)
    except (TypeError, ValueError, AttributeError, RecursionError, pickle.PicklingError) as error:
        message = f"{what} holds something that cannot be sent to another process: {error}"
        raise errors.fail(errors.InvalidArgumentError, message) from error


def unpickled(pipeline: bytes) -> Any:
    try:
        return pickle.loads(pipeline)
    except (ImportError, AttributeError) as error:
        message = f"A worker lacks code that the dataset uses. Install it on every worker. {error}"
        raise errors.fail(errors.FailedPreconditionError, message) from error


def is_stopping(worker: Any) -> bool:
    return worker.status.name in ("closing", "closed", "failed")


def refuse(what: str, advice: str = "") -> NoReturn:
    message = f"{what} is not supported by everflow's tf.data service. {advice}"
    raise errors.fail(errors.UnimplementedError, message.strip())
