"""Simulates processor cores and Verilog designs, giving results, cycle counts and leakage.

A frame, here as in targets/inputs.py, is the record of one call's arguments and return value.
"""
