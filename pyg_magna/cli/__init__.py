"""The ``pyg-magna`` command.

Each command is a module with ``HELP``, ``add_arguments`` and ``run``. Only ``run`` may import
torch, so that ``--help`` and mistakes in the arguments are answered at once.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pyg_magna import __version__
from pyg_magna.cli import demo, evaluate, example, explain, predict, train, tune
from pyg_magna.errors import UsageError, is_out_of_memory

COMMANDS = {
    "demo": demo,
    "example": example,
    "train": train,
    "tune": tune,
    "predict": predict,
    "evaluate": evaluate,
    "explain": explain,
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. An error that the user can act on takes one line, without a traceback."""
    parser = argparse.ArgumentParser(prog="pyg-magna", description="Train graph attention models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.HELP))
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        COMMANDS[args.command].run(args)
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        resumes = args.command in ("train", "tune") and args.out
        _stop("interrupted." + (" The same command resumes it." if resumes else ""), status=130)
    except Exception as error:
        if is_out_of_memory(error):
            detail = f" ({error})" if str(error) else ""
            _stop(f"error: not enough memory; use a smaller model or batch{detail}", status=1)
        if isinstance(error, UsageError | OSError | FloatingPointError):
            from pyg_magna.tasks.data.text import printable  # The message may quote a user's file.

            message = " ".join(printable(line.strip()) for line in str(error).split("\n"))
            _stop(f"error: {message}", status=2 if isinstance(error, UsageError) else 1)
        raise


def _stop(message: str, *, status: int) -> NoReturn:
    print("pyg-magna:", *(line.strip() for line in message.splitlines()), file=sys.stderr)
    sys.exit(status)
