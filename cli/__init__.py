"""Implements the command line and the pytest plug-in."""
