"""The check probing, which tests each element of a model of the core on its own."""
