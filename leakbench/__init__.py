"""Side-channel evaluation for lattice cryptography. The public surface is in docs/python.md."""
