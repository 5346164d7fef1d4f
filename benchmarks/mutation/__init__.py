"""Plants leaks in the protected kernels, to measure how many the checks find."""
