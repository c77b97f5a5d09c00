"""The export's own work. scripts/check_upstream.sh runs PyG's checks on what it writes."""

import re
import runpy
import sys

import pytest

from tests.support import ROOT

PACKAGE = "torch_geometric/contrib/nn/conv/__init__.py"


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    def run(*flags, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(sys, "argv", ["export_to_pyg.py", str(tmp_path), *flags])
        runpy.run_path(str(ROOT / "scripts/export_to_pyg.py"), run_name="__main__")
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        return {path.relative_to(tmp_path).as_posix(): path.read_text() for path in files}

    return run


def test_the_copies_stand_alone_and_edits_are_kept(export):
    with pytest.raises(SystemExit, match="not a PyG source tree"):
        export()
    tree = export(files={PACKAGE: "from .old import Old\n\n__all__ = classes = ['Old']\n"})
    assert len(tree) == 7 and export() == tree
    assert not re.search(r"pyg_magna|numba|triton|from \._", "".join(tree.values()), re.I)
    assert re.findall(r"'(\w+)'", tree[PACKAGE]) == ["Old", "MAGNAConv", "RMAGNAConv", "MAGNABlock"]
    for name, text in tree.items():
        compile(text, name, "exec")

    with pytest.raises(SystemExit, match="--overwrite"):
        export(files={"examples/contrib/magna.py": "# edited upstream"})
    assert export("--overwrite") == tree


@pytest.mark.parametrize("newest", ["", "### Added\n\n- Added a thing\n\n", "### Fixed\n\n"])
def test_a_full_checkout_gets_its_entries_once(export, newest):
    older = "## [1.0.0]\n\n### Added\n\n- Added the rest\n"
    pages = {
        "CHANGELOG.md": f"# Changelog\n\n## [Unreleased]\n\n{newest}{older}",
        "docs/source/modules/contrib.rst": "contrib\n=======\n",
        "examples/contrib/README.md": "| Example | Description |\n| --- | --- |\n",
    }
    tree = export(files=pages | {PACKAGE: "__all__ = classes = []\n"})
    assert export() == tree and all(tree[name].count("`MAGNAConv`") <= 1 for name in pages)
    assert all("MAGNAConv" in tree[name] for name in pages)
    assert "## [Unreleased]\n\n### Added\n\n- Added `MAGNAConv`" in tree["CHANGELOG.md"]
    assert tree["CHANGELOG.md"].endswith(f"\n\n{older}")
