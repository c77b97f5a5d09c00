"""Imports run one way, and each heavy library has one home."""

import re

import pytest

from tests.support import ROOT, run_python

LEVELS = {
    "_compat": -1,
    "errors": 0,
    "graph": 0,
    "kernels": 0.5,
    "ops": 1,
    "nn": 2,
    "distributed": 2.5,
    "tasks": 3,
    "analysis": 3,
    "explain": 4,
    "cli": 5,
}
HOMES = {
    "numba": "kernels/cpu/",
    "llvmlite": "kernels/cpu/",
    "triton": "kernels/cuda/",
    "optuna": "tasks/",
    "duckdb": "tasks/data/tables/",
}


@pytest.mark.parametrize("part", LEVELS)
def test_imports_run_one_way(part):
    package = ROOT / "pyg_magna"
    files = [*package.glob(f"{part}.py"), *package.glob(f"{part}/**/*.py")]
    assert files
    for file in files:
        text, name = file.read_text("utf-8"), file.relative_to(package).as_posix()
        for other in re.findall(r"^\s*(?:from|import) pyg_magna\.(\w+)", text, re.M):
            assert other == part or LEVELS[other] < LEVELS[part], f"{name} imports {other}"
        for library in re.findall(r"^\s*(?:from|import) (\w+)", text, re.M):
            assert name.startswith(HOMES.get(library, "")), f"{name} imports {library}"


def test_optional_libraries_stay_optional(tmp_path):
    printed = run_python(
        """
        import sys
        sys.modules["optuna"] = sys.modules["matplotlib"] = None
        from pyg_magna import analysis, errors, tasks
        from tests.tasks.samples import communities

        tasks.train(communities(), settings={"epochs": 1}, out=sys.argv[1], progress=False)
        try:
            tasks.tune(communities(), out=sys.argv[1])
        except errors.UsageError as error:
            print(error)
        """,
        tmp_path,
    )
    assert "pyg_magna[tune]" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "result.json",
        "run-data.pt",
        "seed-0.pt",
    ]
