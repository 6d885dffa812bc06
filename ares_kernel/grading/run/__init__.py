"""Runs submissions in the sandbox, on this machine or on a Dask cluster."""
