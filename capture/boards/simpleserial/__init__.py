"""Drives a user's own SimpleSerial firmware."""
