"""Provides the checks of whether code is constant-time: ctgrind, taint and dudect.

Campaigns run them. An input is "held" if it keeps one value in all calls of a test, and a "case" is
one combination of the manifest's fixed values.
"""
