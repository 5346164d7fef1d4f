"""Decodes instructions: what each reads and writes, and how secrets flow through it."""
