"""The JSON files in which we keep counts, checksums and provenance. TensorFlow ignores them."""

import hashlib
import json
from typing import Any

from everflow._src.core import errors
from everflow._src.storage import files

FORMAT_VERSION = 1
NAME = "everflow.json"

# Manifests grow with the number of source files, by about 150 bytes for each.
MAX_MANIFEST_BYTES = 1 << 30


def damaged(message: str) -> errors.OpError:
    return errors.fail(errors.DataLossError, message)


def _checksum(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def dumps(contents: dict[str, Any]) -> bytes:
    document = {"format_version": FORMAT_VERSION, "sha256": _checksum(contents), "contents": contents}
    return json.dumps(document, indent=1).encode()


def write(path: str, contents: dict[str, Any]) -> None:
    files.write_atomic(path, dumps(contents))


def read(path: str) -> dict[str, Any]:
    try:
        return parse(files.read_limited(path, MAX_MANIFEST_BYTES), path)
    except errors.NotFoundError:
        raise damaged(f"{path} is missing.") from None


def parse(data: bytes, path: str) -> dict[str, Any]:
    try:
        document = json.loads(data)
        version = document["format_version"]
        if type(version) is int and version > FORMAT_VERSION:
            raise errors.fail(
                errors.UnimplementedError,
                f"{path} has format version {version}, and this everflow reads up to version "
                f"{FORMAT_VERSION}. Upgrade everflow to read it.",
            )
        if version == FORMAT_VERSION and document["sha256"] == _checksum(document["contents"]):
            return dict(document["contents"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged(f"{path} is damaged: it is not a manifest.") from None
    raise damaged(f"{path} is damaged: it fails its checksum.")
