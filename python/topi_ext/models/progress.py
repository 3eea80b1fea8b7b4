"""The progress bar of compiling and checking a model."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn


def progress_bar() -> Progress:
    """Shown only on a terminal or in a notebook, and cleared at the end."""
    console = Console(stderr=True)
    shown = console.is_terminal or console.is_jupyter
    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not shown)
