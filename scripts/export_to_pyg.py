"""Copy the layers' plain definitions, their tests and an example into a PyG source tree.

Usage: python scripts/export_to_pyg.py PYG_TREE
"""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFINITIONS = ROOT / "pyg_magna/nn/reference"
CONV = "torch_geometric/contrib/nn/conv"
LAYERS = {"MAGNAConv": "magna_conv", "RMAGNAConv": "rmagna_conv", "MAGNABlock": "magna_block"}
MODULE = CONV.replace("/", ".")
IMPORTS = {
    r"from pyg_magna\.nn\.reference import": "from torch_geometric.contrib.nn import",
    r"from pyg_magna\.nn import": "from torch_geometric.contrib.nn import",
    r"from tests import oracle": "import magna_oracle as oracle",
    r"from \.(\w+) import": rf"from {MODULE}.\1 import",
}


def files():
    """The source of each file, by its path in the PyG tree."""
    layers = {f"{CONV}/{path.name}": path for path in sorted(DEFINITIONS.glob("*magna*.py"))}
    return layers | {
        "test/contrib/nn/conv/magna_oracle.py": ROOT / "tests/oracle.py",
        "test/contrib/nn/conv/test_magna.py": ROOT / "tests/nn/test_definitions.py",
        "examples/contrib/magna.py": ROOT / "examples/cora.py",
    }


def rewrite(text):
    for pattern, replacement in IMPORTS.items():
        text = re.sub(f"^{pattern}", replacement, text, flags=re.M)
    return text


def register(text):
    """The conv package's ``__init__`` with the layers imported and listed."""
    for name, module in reversed(LAYERS.items()):
        if not re.search(rf"\b{name}\b", text):
            text, count = re.subn(r"^(__all__ = .*?\[)", rf"\1\n    '{name}',", text, flags=re.M)
            if count != 1:
                sys.exit(f"cannot find the list __all__ in {CONV}/__init__.py")
            text = f"from .{module} import {name}\n{text}"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tree", type=Path, help="the folder that holds torch_geometric/")
    parser.add_argument("--overwrite", action="store_true", help="replace copies that differ")
    args = parser.parse_args()
    package = args.tree / CONV / "__init__.py"
    if not package.is_file():
        sys.exit(f"{args.tree} is not a PyG source tree: it has no {CONV}/__init__.py")

    texts = {args.tree / name: rewrite(path.read_text("utf-8")) for name, path in files().items()}
    for path, text in texts.items():
        if path.exists() and path.read_text("utf-8") != text and not args.overwrite:
            sys.exit(f"{path} exists and differs; pass --overwrite to replace it")
    texts[package] = register(package.read_text("utf-8"))
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        print(path)


if __name__ == "__main__":
    main()
