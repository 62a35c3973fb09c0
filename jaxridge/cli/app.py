"""The `jaxridge` program: its commands, its errors and its exit codes."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import jaxridge
from jaxridge.cli import cache, compare, demo, fit, forecast, path, predict, score, sweep, terminal
from jaxridge.cli.groups import flattened
from jaxridge.cli.options import with_numeric_joined

app = typer.Typer(
    help="Ridge and polynomial regression: in closed form, by gradient, and side by side.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    compare.compare,
    path.path,
    sweep.sweep,
    forecast.forecast,
    fit.fit,
    predict.predict,
    score.score,
):
    app.command()(flattened(command))


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    if version:
        typer.echo(f"jaxridge {jaxridge.__version__}")
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit code."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.filterwarnings("ignore", cache.FAILED_ENTRY)
        try:
            app(with_numeric_joined(arguments), prog_name="jaxridge")
        except SystemExit as end:
            return int(end.code or 0)
        except (ValueError, OSError, MemoryError) as error:
            terminal.note(f"Error: {terminal.in_flags(error) or 'There is not enough memory.'}")
            return 2
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    terminal.note(f"Warning: {terminal.in_flags(message)}")


def configure_streams() -> None:
    """A file or a pipe loses no character, and one that a terminal lacks does not stop the run."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")


def main() -> None:
    configure_streams()
    # JAX and Matplotlib read these when first imported. The user's own values stand.
    os.environ.setdefault("MPLBACKEND", "agg")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA logs a false alarm at each cache hit
    # Imports make many lasting objects. Searching them for garbage would take a second, so the
    # first search waits until well after them.
    gc.set_threshold(1_000_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    cache.enable()
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
