"""Running the C compiler, which links our objects and compiles nothing of a model."""

import shlex
import shutil
import subprocess
from pathlib import Path


def check_compiler(compiler: str, purpose: str, advice: str = "name one with --cc") -> None:
    if not shutil.which(compiler):
        raise FileNotFoundError(f"{purpose}, and {compiler} was not found: {advice}")


def run(folder: Path, *command: str) -> str:
    program = str(Path(shutil.which(command[0]) or command[0]).absolute())
    done = subprocess.run([program, *command[1:]], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{shlex.join(command)} failed: {done.stderr}")
    return done.stdout.strip()


def link(folder: Path, compiler: str, objects: list[str], suffix: str) -> Path:
    """A .so, .a or .o in `folder`, from the objects there."""
    draft = folder / f"draft{suffix}"
    if suffix == ".so":
        run(folder, compiler, "-shared", *objects, "-pthread", "-lm", "-o", draft.name)
    elif suffix == ".a":
        run(folder, run(folder, compiler, "-print-prog-name=ar"), "rcs", draft.name, *objects)
    else:
        run(folder, compiler, "-r", "-nostdlib", *objects, "-o", draft.name)
    return draft
