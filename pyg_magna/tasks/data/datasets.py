"""Finding and loading data by name or path. The named data sets use PyG's classes."""

import os
from pathlib import Path
from typing import NamedTuple

from torch_geometric.data import Dataset
from torch_geometric.datasets import PPI, FB15k_237, Planetoid, TUDataset, WordNet18RR

from pyg_magna.errors import UsageError, is_out_of_memory
from pyg_magna.tasks.base import SPLITS
from pyg_magna.tasks.data import saved
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.data.triples import FILES, read_triples
from pyg_magna.tasks.data.triples import SUFFIXES as TRIPLE_SUFFIXES
from pyg_magna.tasks.names import unknown


class _Named(NamedTuple):
    title: str  # Its folder under the root.
    pyg_class: type[Dataset] | None  # None if it has no download.
    kind: str


_DATASETS = {
    "cora": _Named("Cora", Planetoid, "nodes"),
    "citeseer": _Named("CiteSeer", Planetoid, "nodes"),
    "pubmed": _Named("PubMed", Planetoid, "nodes"),
    "ppi": _Named("PPI", PPI, "nodes"),
    "nci1": _Named("NCI1", TUDataset, "graphs"),
    "wn18rr": _Named("WordNet18RR", WordNet18RR, "triples"),
    "fb15k-237": _Named("FB15k_237", FB15k_237, "triples"),
    "umls": _Named("UMLS", None, "triples"),
    "kinship": _Named("Kinship", None, "triples"),
}


def is_table(given: str | Path, reading: Reading) -> bool:
    """Whether the user means a node table. Without these options, a text file holds triples."""
    suffix = Path(given).suffix.lower()
    is_text = suffix not in saved.SUFFIXES and Path(given).expanduser().is_file()
    named = reading.edges is not None or (is_text and reading.target is not None)
    return suffix not in saved.SUFFIXES and (named or suffix in (".parquet", ".pq"))


def resolve(given: str | Path) -> str | Path:
    """A data set's name, or the path of triples or of saved graphs."""
    path, spelt = Path(given).expanduser(), str(given).lower()
    aliases = {key: name for name, each in _DATASETS.items() for key in (name, each.title.lower())}
    is_data_file = path.suffix.lower() in (*saved.SUFFIXES, *TRIPLE_SUFFIXES)
    if (path / FILES[0]).is_file() or (is_data_file and path.is_file()):
        return path
    if isinstance(given, str) and spelt in aliases:
        return aliases[spelt]
    if (path / "raw" / FILES[0]).is_file():
        return path / "raw"
    if path.is_dir():
        return processed if (processed := path / "processed" / "data.pt").is_file() else path
    if path.is_file():
        raise UsageError(
            f"{path} must end in {', '.join((*saved.SUFFIXES, *TRIPLE_SUFFIXES))}, or be a node "
            "table that comes with --edges and --target"
        )
    if is_data_file:
        raise UsageError(f"there is no file {path}")
    raise unknown("data set or folder", str(given), _DATASETS)


def files_in(*given: str | Path | None) -> list[Path]:
    """These files, and the files of triples in these folders."""
    paths = [Path(path).expanduser().resolve() for path in given if path is not None]
    folders = [folder for path in paths if path.is_dir() for folder in (path, path / "raw")]
    within = [file for folder in folders for file in folder.glob("*")]
    return paths + [file for file in within if file.suffix.lower() in TRIPLE_SUFFIXES]


def objects(given: object, root: str | Path | None) -> object:
    """PyG objects as they are, or those that a name or a path stands for."""
    if not isinstance(given, str | Path):
        return given
    if kind(source := resolve(given)) == "triples":
        raise UsageError(f"the run was trained on PyG objects, so {given} must be a .pt file")
    return load(source, root)


def label(source: str | Path) -> str:
    """What a result calls the data that :func:`resolve` found."""
    if isinstance(source, str):
        return source
    return source.name if source.is_file() else source.resolve().name


def kind(source: str | Path) -> str | None:
    """The kind of task, if it is known without loading the data."""
    if isinstance(source, str):
        return _DATASETS[source].kind
    return None if source.suffix.lower() in saved.SUFFIXES and source.is_file() else "triples"


def load(source: str | Path, root: str | Path | None) -> object:
    if isinstance(source, Path):
        return read_triples(source) if kind(source) else saved.load_graphs(source)
    named = _DATASETS[source]
    folder = Path(root or os.environ.get("PYG_MAGNA_DATA") or "data").expanduser() / named.title
    if named.pyg_class is None:
        if missing := _missing_files(named, folder):
            raise _not_found(named, folder, missing=missing, cause="it has no download")
        return read_triples(folder / "raw")

    existing = set(folder.rglob("*"))
    try:
        return _load_with_pyg(named, named.pyg_class, folder)
    except Exception as error:  # Downloads and unpickling fail in too many ways to list.
        missing = _missing_files(named, folder)
        # PyG would take a half-written file for a whole one next time.
        for path in set(filter(Path.is_file, folder.rglob("*"))) - existing:
            path.unlink(missing_ok=True)
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        if not missing:
            raise UsageError(f"cannot load {named.title} from {folder}: {error!r}") from error
        cause = f"downloading from {named.pyg_class.url} failed ({type(error).__name__})"
        raise _not_found(
            named, folder, missing=_missing_files(named, folder), cause=cause
        ) from error


def _load_with_pyg(named: _Named, pyg_class: type[Dataset], folder: Path) -> object:
    if pyg_class is Planetoid:
        return Planetoid(str(folder.parent), named.title)[0]
    if pyg_class is TUDataset:
        return TUDataset(str(folder.parent), named.title)
    if pyg_class is PPI:
        return {split: list(PPI(str(folder), split)) for split in SPLITS}
    if _missing_files(named, folder):
        pyg_class(str(folder))  # Only to download: PyG's processed triples have no names.
    return read_triples(folder / "raw")


def _missing_files(named: _Named, folder: Path) -> list[str]:
    files = FILES
    if named.pyg_class is not None:
        # Only an instance lists its files, and `__init__` would start a download.
        described = object.__new__(named.pyg_class)
        described.name = named.title
        files = described.raw_file_names
    return [file for file in files if not (folder / "raw" / file).is_file()]


def _not_found(named: _Named, folder: Path, *, missing: list[str], cause: str) -> UsageError:
    return UsageError(
        f"{named.title} was not found, and {cause}. Put these files in {folder / 'raw'}, or point "
        f"--root at the folder that holds {named.title}/raw: {', '.join(missing)}"
    )
