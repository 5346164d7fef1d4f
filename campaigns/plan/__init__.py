"""Turns a campaign file or a command line into jobs."""
