"""The commands. Each is a module with a docstring for its help, `add_arguments(parser)` and `run(args)`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import torch

from minirl import InputError, printable

COMMANDS = (
    *("train", "report", "check", "evaluate", "export", "score"),
    *("compare", "cross-play", "attacks"),
    *("audit-judge", "serve-judge", "data"),
)
OUT_OF_MEMORY = (
    "Stop other programs on the GPU. In training, a lower --max-memory leaves room for them, and --judge-url or "
    "--judge-quantize nf4 frees some."
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, which for `train` would bury the message under sixty flags."""
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """The exit code: 2 for a mistake in the input, 1 for a failure on the way, 130 if interrupted."""
    parser = Parser(
        prog="minirl-medical", description="Self-play that teaches a model to find errors in clinical notes."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"medical.cli.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            args = parser.parse_args(argv)
            args.command(args)
    except BrokenPipeError:  # the reader, `head` say, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        return _stop(f"Error: {error}", error, 2)
    except OSError as error:
        return _stop(f"Error: {error}", error, 1)
    except torch.OutOfMemoryError as error:
        error.add_note(OUT_OF_MEMORY)
        return _stop(f"Error: {error}", error, 1)
    except KeyboardInterrupt as error:
        return _stop("Interrupted.", error, 130)
    return 0


def _stop(message: str, error: BaseException, code: int) -> int:
    """A message may quote a file's name or a server, and neither may redraw the terminal."""
    print(*map(printable, [message, *getattr(error, "__notes__", ())]), sep="\n", file=sys.stderr)
    return code


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    print(printable(f"Warning: {message}"), file=sys.stderr)
