"""Copy the paper's layers, their tests and an example into a PyG source tree.

In a full checkout, this also adds the entries for the docs and the changelog.

Usage: python scripts/export_to_pyg.py PYG_TREE
"""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "pyg_magna/nn/reference"
CONV = "torch_geometric/contrib/nn/conv"
LAYERS = {"MAGNAConv": "magna_conv", "RMAGNAConv": "rmagna_conv", "MAGNABlock": "magna_block"}

CHANGELOG_ENTRY = (
    "- Added `MAGNAConv`, `RMAGNAConv` and `MAGNABlock` to `torch_geometric.contrib`\n"
)
EXAMPLE_ROW = "| [`magna.py`](./magna.py) | An example of attention diffusion with `MAGNAConv` |\n"
DOCS_SECTION = """
Attention Diffusion
-------------------

:class:`~torch_geometric.contrib.nn.conv.MAGNAConv` spreads attention over several hops, \
:class:`~torch_geometric.contrib.nn.conv.RMAGNAConv` does so over typed edges, and \
:class:`~torch_geometric.contrib.nn.conv.MAGNABlock` adds normalization and a feed-forward network.
See :obj:`examples/contrib/magna.py` for an example.
"""
DOCS_MEMBERS = """
.. automodule:: torch_geometric.contrib.nn.conv
   :members:
"""


def files() -> dict[str, Path]:
    """The source of each file, by its path in the PyG tree."""
    layers = sorted(REFERENCE.glob("_*magna*.py"))
    return {f"{CONV}/{path.name.lstrip('_')}": path for path in layers} | {
        "test/contrib/nn/conv/test_magna.py": ROOT / "tests/nn/upstream/test_magna.py",
        "examples/contrib/magna.py": ROOT / "examples/cora.py",
    }


def rewrite(text: str) -> str:
    """Point the imports at the copies, in the place where isort wants them."""
    text = re.sub(r"^# mypy: .*\n", "", text)  # PyG does not check the types of its layers.
    text = re.sub(r"^from \._", "from .", text, flags=re.M)
    ours = re.search(r"\n+from pyg_magna\.nn(?:\.reference)? (import .*)\n", text)
    if ours is None:
        return text
    text = text.replace(ours[0], "\n")
    text = re.sub(r"\n+(?=from torch_geometric)", "\n\n", text, count=1)
    line = f"from torch_geometric.contrib.nn {ours[1]}\n"
    return re.sub(r"^(?=from torch_geometric\.)", line, text, count=1, flags=re.M)


def register(text: str) -> str:
    """The conv package's ``__init__`` with the layers imported and listed."""
    new = {name: module for name, module in LAYERS.items() if not re.search(rf"\b{name}\b", text)}
    if not new:
        return text
    listing = re.search(r"^(__all__ = .*?\[)([^\]]*)\]", text, re.M)
    if listing is None:
        sys.exit(f"cannot find the list __all__ in {CONV}/__init__.py")
    names = "".join(f"    '{name}',\n" for name in [*re.findall(r"\w+", listing[2]), *new])
    imports = "".join(f"from .{module} import {name}\n" for name, module in new.items())
    before = text[: listing.start()].rstrip()
    return f"{before}\n{imports}\n{listing[1]}\n{names}]{text[listing.end() :]}".lstrip()


def add_to_changelog(text: str) -> str:
    """The entry goes first under "Added" of the newest release."""
    release = re.search(r"^## .*\n(?:(?!## ).*\n)*", text, re.M)
    if release is None:
        return f"{text}\n## [Unreleased]\n\n### Added\n\n{CHANGELOG_ENTRY}"
    heading, _, body = release[0].partition("\n")
    if "### Added\n" not in body:
        body = f"\n### Added\n{body}"
    before, after = body.split("### Added\n", 1)
    after = after.lstrip("\n")
    gap = "" if after.startswith("-") else "\n"
    section = f"{heading}\n{before}### Added\n\n{CHANGELOG_ENTRY}{gap}{after}"
    return (text[: release.start()] + section + text[release.end() :]).rstrip() + "\n"


def add_to_docs(text: str) -> str:
    has_members = "automodule:: torch_geometric.contrib.nn.conv" in text
    return text + DOCS_SECTION + ("" if has_members else DOCS_MEMBERS)


# PyG's source distribution lacks these files.
ENTRIES = {
    "CHANGELOG.md": add_to_changelog,
    "docs/source/modules/contrib.rst": add_to_docs,
    "examples/contrib/README.md": lambda text: text + EXAMPLE_ROW,
}


def main() -> None:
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
    for name, add_entry in ENTRIES.items():
        path = args.tree / name
        if path.is_file() and "MAGNAConv" not in (text := path.read_text("utf-8")):
            texts[path] = add_entry(text.rstrip() + "\n")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        print(path)


if __name__ == "__main__":
    main()
