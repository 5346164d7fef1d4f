"""Yields traces from simulators, boards and files, each through a `TraceSource`.

A source states facts about its traces, and draws no verdict from them.
"""
