"""Takes traces of a Verilog design, in simulation or on a CW305 board."""
