"""Scripts in a process of their own, for what a test cannot do to its own."""

import os
import subprocess
import sys
import textwrap


def printed_by(script, prologue="", *, arguments=(), **environment):
    command = [sys.executable, "-c", prologue + textwrap.dedent(script), *map(str, arguments)]
    kept = {name: value for name, value in os.environ.items() if name != "TVM_NUM_THREADS"}
    done = subprocess.run(
        command, env=kept | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
