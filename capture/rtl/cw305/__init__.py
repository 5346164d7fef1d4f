"""Takes traces of a sampler on a CW305 FPGA board, real or virtual."""
