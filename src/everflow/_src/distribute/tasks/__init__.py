"""Dask, which runs tasks on other processes and machines. It is imported on first use."""
