"""Builds a Verilog design into a simulation, with Verilator."""
