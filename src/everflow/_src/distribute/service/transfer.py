"""What the parts of the service share: how pipelines arrive, and what is refused."""

import pickle
from typing import Any, NoReturn

from everflow._src.core import errors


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
