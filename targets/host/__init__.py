"""Runs a host build through its harness."""
