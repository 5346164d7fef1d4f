"""The check tvla: one accumulator and one judge, for the traces of any source."""
