"""The code in the README, the docs and the docstrings runs."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from topi_ext.relax.frontend.onnx.operators import OPERATORS
from topi_ext.relax.frontend.onnx.operators.microsoft import MICROSOFT

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "python"


def script(markdown):
    """The page with all but its Python blocks blanked, so that tracebacks give its own lines."""
    lines, indent = [], None
    for line in markdown.splitlines():
        if fence := re.fullmatch(r"( *)```(\w*)\s*", line):
            indent = len(fence[1]) if fence[2] in ("python", "py") else None
        lines.append("" if fence or indent is None else line[indent:])
    return "\n".join(lines)


def run_page(page, folder):
    path = folder / f"page_{page.stem}.py"
    path.write_text(script(page.read_text("utf-8")), "utf-8")
    return subprocess.run(
        [sys.executable, path], cwd=folder, capture_output=True, text=True, timeout=900
    )


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if script(page.read_text("utf-8")).strip()
]
MODULES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.glob("topi_ext/**/*.py"))
    if re.search(r"^\s*>>> ", path.read_text("utf-8"), re.MULTILINE)
]


# These run searches or compile a detector, which takes minutes.
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            x,
            id=x.name,
            marks=[pytest.mark.long] * (x.stem in ("tuning", "architecture", "detection")),
        )
        for x in PAGES
    ],
)
def test_page_runs(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_wrong_page_fails_at_its_own_line(tmp_path):
    page = tmp_path / "wrong.md"
    page.write_text("```python\nx = 1\n```\n```sh\nls -l\n```\n  ```python\n  assert x == 2\n  ```")
    done = run_page(page, tmp_path)
    assert done.returncode and "line 8" in done.stderr and "AssertionError" in done.stderr


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module), verbose=False)
    assert attempted and not failed


def test_the_page_on_models_lists_the_importers_table():
    section = (ROOT / "docs/models.md").read_text("utf-8").split("## Operators")[1].split("## ")[0]
    assert re.findall(r"`(\w+)`", section) == sorted(OPERATORS)


def test_the_page_on_int8_lists_microsofts_operators():
    page = (ROOT / "docs/int8.md").read_text("utf-8")
    listed = page.split("`com.microsoft` are supported:")[1].split("\n\n")[0]
    assert re.findall(r"`(\w+)`", listed) == sorted(MICROSOFT)


@pytest.mark.parametrize("engine", ["ncnn", "OpenVINO"])
def test_the_page_on_formats_lists_each_readers_table(engine):
    reader = importlib.import_module(f"topi_ext.relax.frontend.{engine.lower()}")
    section = (ROOT / "docs/formats.md").read_text("utf-8").split(f"### {engine}'s layers\n\n")[1]
    listed = re.findall(r"`(\w+)`", section.split("\n\n")[0])
    assert {*listed} - {"Input", "Parameter", "Result", "Const"} == {*reader.LAYERS} - {"Const"}
