# The action, on the worked example. In your own repository, add leakbench as a submodule and name its
# folder in `uses`, or name the repository that holds it.
name: constant-time
on: [push, pull_request]

permissions:
  contents: read
  security-events: write

jobs:
  leakbench:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          targets: examples/library/*-ct.toml
          sweep: true
          baseline: examples/library/baseline.toml
      - if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: leakbench-out/results.sarif
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: leakbench
          path: leakbench-out
