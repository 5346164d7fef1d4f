name: leakbench
description: Fail if C, C++, Rust or assembly code has a secret branch, address or variable-time instruction.

inputs:
  targets:
    description: Manifests, one to a line. A `*` matches any files.
    required: true
  checks:
    description: The checks to run, with commas. dudect is left out, since shared runners are noisy.
    default: ctgrind,taint
  platforms:
    description: Where to run them.
    default: host,cortex-m4
  compilers:
    description: zig, which is bundled, and any gcc or clang on PATH. By default zig; in a sweep, all.
    default: ""
  levels:
    description: The levels of optimisation. By default O2 and Os; in a sweep, all six.
    default: ""
  sweep:
    description: >-
      Set it to true, to check every level with every compiler that is installed: a leak may be in
      one build alone.
    default: "false"
  require-proof:
    description: Set it to true, to fail where taint finds no leak and has no proof.
    default: "false"
  baseline:
    description: A file of findings that are accepted.
    default: ""
  out:
    description: The directory for results.json, report.html, results.sarif, junit.xml and summary.md.
    default: leakbench-out

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - id: key
      name: Name the install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        # An environment holds its own path and its Python's, so both are part of the name.
        hash=$({
          echo "$PYTHON $RUNNER_TEMP ${ImageOS:-}"
          find pyproject.toml constraints.txt CMakeLists.txt analysis campaigns capture cli ctcheck \
            leakbench reports simulator targets -type f -not -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum
        } | sha256sum)
        echo "key=leakbench-$RUNNER_ARCH-${hash:0:32}" >>"$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/leakbench
        key: ${{ steps.key.outputs.key }}
    - name: Install leakbench
      if: ${{ steps.cache.outputs.cache-hit != 'true' }}
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/need" c++
        "$PYTHON" -m venv "$RUNNER_TEMP/leakbench"
        "$RUNNER_TEMP/leakbench/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    # It is saved now, since a job that finds a leak fails, and would save nothing at its end.
    - if: ${{ steps.cache.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/leakbench
        key: ${{ steps.key.outputs.key }}
    - name: Install valgrind
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/need" valgrind'
    - name: Check
      shell: bash
      # Inputs pass through the environment, so that the shell never reads them as code.
      env:
        TARGETS: ${{ inputs.targets }}
        CHECKS: ${{ inputs.checks }}
        PLATFORMS: ${{ inputs.platforms }}
        COMPILERS: ${{ inputs.compilers }}
        LEVELS: ${{ inputs.levels }}
        SWEEP: ${{ inputs.sweep }}
        REQUIRE_PROOF: ${{ inputs.require-proof }}
        BASELINE: ${{ inputs.baseline }}
        OUT: ${{ inputs.out }}
      run: |
        mapfile -t targets < <(grep . <<<"$TARGETS")
        sweep=(--sweep)
        if [ "$SWEEP" != true ]; then
          sweep=() LEVELS=${LEVELS:-O2,Os}
          echo "::notice::leakbench checks $LEVELS alone. With sweep: true it checks every build."
        fi
        proof=()
        if [ "${REQUIRE_PROOF:-}" = true ]; then proof=(--require-proof); fi
        leakbench=$RUNNER_TEMP/leakbench/bin/leakbench status=0
        "$leakbench" check --checks "$CHECKS" --platform "$PLATFORMS" \
          "${sweep[@]}" "${proof[@]}" ${COMPILERS:+--cc "$COMPILERS"} ${LEVELS:+--opt "$LEVELS"} \
          ${BASELINE:+--baseline "$BASELINE"} --out "$OUT" -- "${targets[@]}" || status=$?
        # With status 2 nothing ran, and any results are those of an earlier run.
        if [ "$status" != 2 ] && [ -f "$OUT/results.json" ]; then
          "$leakbench" report --github -- "$OUT"
          cat -- "$OUT/summary.md" >>"${GITHUB_STEP_SUMMARY:-/dev/stdout}"
        fi
        exit "$status"
