"""``pyg-magna example``"""

import argparse
import random
from pathlib import Path

from pyg_magna.errors import UsageError

HELP = "write a small generated node table and edge table"
CUSTOMERS, CIRCLE = 600, 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="where to put customers.csv and friends.csv")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks.data.text import printable
    from pyg_magna.tasks.training import files

    folder = Path(args.folder).expanduser()
    contents = {folder / name: "\n".join([*lines, ""]).encode() for name, lines in tables().items()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f"{path} exists; choose another folder")
    files.make_folder(folder)
    for path, content in contents.items():
        files.write_atomically(path, lambda file, content=content: file.write(content))  # type: ignore[misc]
        print(f"wrote {printable(path)} (generated data)")


def tables() -> dict[str, list[str]]:
    """Customers who leave if their circle of friends does, or if they hardly visit."""
    draw = random.Random(0)
    customers, friends = ["customer,plan,visits,age,churned"], ["customer,friend"]
    for k in range(CUSTOMERS):
        visits = round(draw.lognormvariate(3, 1.2))
        leaves = k // CIRCLE % 3 == 0 or visits < 3
        plan = draw.choice(["basic", "basic" if leaves else "family", "pro"])
        age = draw.randint(18, 80) if draw.random() < 0.9 else ""
        churned = "" if k % 5 == 0 else "yes" if leaves != (draw.random() < 0.03) else "no"
        customers.append(f"c{k:03},{plan},{visits},{age},{churned}")
        first = k - k % CIRCLE
        others = [*draw.sample(range(first, first + CIRCLE), 3), draw.randrange(CUSTOMERS)]
        friends += [f"c{k:03},c{other:03}" for other in others if other != k]
    return {"customers.csv": customers, "friends.csv": friends}
