"""What can be checked of the Triton kernels on any machine.

Each check needs its own process: the interpreter must be chosen before PyG is imported, and it
accepts kernels that the compiler rejects.
"""

import os

import pytest

from tests.support import run_python

pytest.importorskip("triton")
pytestmark = [pytest.mark.slow, pytest.mark.extended]


@pytest.mark.parametrize(
    "files",
    [
        ["nn/test_magna_oracle.py"],
        ["nn/test_gat_conv.py", "nn/test_transformer_conv.py", "nn/test_appnp.py"],
        ["ops/test_propagate.py", "nn/test_path_magna.py"],
    ],
    ids=lambda files: files[0],
)
def test_interpreted_kernels_match_the_oracle(files):
    printed = run_python(
        "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))",
        *["-k", "not cuda and not reference", *(f"tests/{file}" for file in files)],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        timeout=1800,
    )
    assert " passed" in printed


@pytest.mark.parametrize("capability", [80, 90])
def test_every_variant_compiles(capability):
    code = f"from tests.kernels.compile_variants import main; main({capability})"
    assert "compiled" in run_python(code, timeout=1800)
