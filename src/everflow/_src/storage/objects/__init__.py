"""Filesystems on object stores: `s3://`, `gs://`, `az://` and `ram://`."""
