"""Datasets on disk: `save`, `load`, `snapshot` and `cache(filename)`."""
