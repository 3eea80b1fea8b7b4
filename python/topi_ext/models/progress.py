"""The progress bar of compiling and checking a model."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn


def progress_bar() -> Progress:
    """Shown only on a terminal. In a notebook without ipywidgets, rich warns at each redraw."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
