"""Simulates cores and Verilog designs: their results, their cycles and their leakage."""
