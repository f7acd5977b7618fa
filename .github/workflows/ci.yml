name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        job: [current, lowest, newest]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # The runners have no GPU, and little room for its libraries.
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v5
      - id: newest
        uses: actions/setup-python@v6
        with:
          python-version: "3.x"
          check-latest: true
          update-environment: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run ${{ matrix.job }}
        env:
          NEWEST_PYTHON: ${{ steps.newest.outputs.python-path }}

  macos-and-windows:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install --editable ".[dev]"
      # As a user runs it: on all cores, and with the system's own text encoding.
      - run: fairneck demo
      - run: pytest --numprocesses auto --dist loadfile
        env:
          OMP_NUM_THREADS: "1"
          # The tests read the docs and their own files as UTF-8.
          PYTHONUTF8: "1"
