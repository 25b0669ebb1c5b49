name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  HNSWLIB_NO_NATIVE: "1"

jobs:
  systems:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.11", "3.14"]
    defaults:
      run:
        shell: bash # PowerShell would go on after a command that fails
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the core, and search vectors with it alone
        run: |
          python -m pip install --no-cache-dir .
          python tools/make_example.py example
          rm example/qrels.tsv
          tachiomdb import example.tdb example
          tachiomdb eval example.tdb example
      - name: Test
        run: |
          python -m pip install ".[test]"
          python -m pytest

  extras:
    name: Linters, and every extra
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run
