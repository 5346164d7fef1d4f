"""Distributes a run over a Dask cluster. Dask itself is imported only to connect."""
