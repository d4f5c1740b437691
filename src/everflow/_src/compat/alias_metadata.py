"""The alias as an installed distribution. It stands apart as `importlib.metadata` is slow to import."""

import importlib.metadata
from pathlib import Path
from typing import Any

import everflow
from everflow._src.core.version import VERSION


class AliasDistribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: tensorflow\nVersion: {VERSION}+everflow\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(everflow.__file__).parents[1] / path
