"""The command's entry point."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

import tf2torch
from tf2torch.cli.bench import bench
from tf2torch.cli.doctor import doctor
from tf2torch.cli.head import head
from tf2torch.cli.index import index
from tf2torch.cli.inspect.command import inspect
from tf2torch.cli.output import DAMAGED, MISTAKE, complain
from tf2torch.cli.verify import verify
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Tf2TorchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (inspect, head, verify, index, doctor, bench):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tf2torch {tf2torch.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Look into, check and index TFRecord files.

    Exits with 0 if all is well, 1 for damaged data or a problem found, and 2 for a mistake in
    the arguments.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
    try:
        app(prog_name="tf2torch")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Tf2TorchError, OSError, ValueError, ImportError) as error:
        # Advice about Python arguments is of no use on the command line.
        message = str(error)
        if isinstance(error, Tf2TorchError) and error.advice == SKIP_ADVICE:
            salvage = "Restore the file, or run 'tf2torch verify --salvage'."
            message = message.removesuffix(SKIP_ADVICE) + salvage
        complain("error", message)
        sys.exit(DAMAGED if isinstance(error, CorruptRecordError) else MISTAKE)
