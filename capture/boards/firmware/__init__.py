"""Drives the firmware that leakbench builds around a function, and checks it in the emulator."""
