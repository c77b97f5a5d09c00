import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch_geometric

from tests.support import ROOT, run_python


def export(tree):
    command = [sys.executable, ROOT / "scripts/export_to_pyg.py", tree]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_exported_layers_pass_their_tests_inside_pyg(tmp_path):
    assert "not a PyG source tree" in export(tmp_path).stderr
    shutil.copytree(Path(torch_geometric.__file__).parent, tmp_path / "torch_geometric")
    written = export(tmp_path).stdout.splitlines()
    texts = [Path(path).read_text() for path in written]
    assert len(texts) == 8 and not re.search("pyg_magna|numba|triton", "".join(texts), re.I)
    assert export(tmp_path).returncode == 0 and texts == [
        Path(path).read_text() for path in written
    ]

    printed = run_python(
        """
        import runpy, sys, pytest
        sys.modules["pyg_magna"] = None
        runpy.run_path("examples/contrib/magna.py")["Net"](4, 3)
        sys.exit(pytest.main(["-q", "test/contrib"]))
        """,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert "13 passed" in printed

    Path(written[0]).write_text("# edited upstream")
    assert "--overwrite" in export(tmp_path).stderr
    assert Path(written[0]).read_text() == "# edited upstream"
