"""Ops, functions and variables on the devices of other processes, reached over Dask's connections."""
