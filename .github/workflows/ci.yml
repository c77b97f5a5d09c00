name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install torch for the CPU, Triton and the linters
        run: |
          pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
          pip install triton==3.9.0 ruff==0.17.8 mypy==2.5.0
      - name: Test
        run: pip install -e ".[test]" && pytest -n auto --maxprocesses 4
      - name: Lint
        run: ruff check . && ruff format --check .
      - name: Types
        run: mypy
      - name: Docs
        run: pip install -e ".[docs]" && sphinx-build -W --keep-going docs docs/_build
