"""Writes the default tables into the source tree. `make gen` runs this module."""

from leakbench.targets.tables import generated_files

for path, text in generated_files().items():
    path.write_text(text, encoding="utf-8")
