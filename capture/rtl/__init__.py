"""Traces of a Verilog design: simulated, or from a CW305 board."""
