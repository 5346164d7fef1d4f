"""Simulates a bench: a board that boots the real firmware in the emulator, and a scope on it."""
