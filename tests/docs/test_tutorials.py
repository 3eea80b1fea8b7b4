import re
from pathlib import Path

import nbclient
import nbformat
import pytest

FOLDER = Path(__file__).parents[2] / "tutorials"
every_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def number(path):
    return int(path.name.partition("_")[0])


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum(kind.startswith("image/") for x in outputs(notebook) for kind in x.get("data", {}))


def test_the_index_lists_every_notebook():
    linked = re.findall(r"\((\w+\.ipynb)\)", (FOLDER / "README.md").read_text("utf-8"))
    assert linked and linked == [path.name for path in sorted(FOLDER.glob("*.ipynb"), key=number)]


@every_notebook
def test_is_stored_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run `make tutorials`"
    assert pictures(notebook)
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(?<![\w.])/\w+/", text), "a local path"


# These take minutes, and the pages' examples or the models' tests make the same calls.
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(x, id=x.stem, marks=[pytest.mark.long] * (number(x) in (1, 4, 5, 6, 7, 10)))
        for x in sorted(FOLDER.glob("*.ipynb"))
    ],
)
def test_runs_from_top_to_bottom(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = pictures(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
    assert pictures(notebook) == stored
    assert not list(tmp_path.iterdir()), "`make tutorials` would leave these files behind"
