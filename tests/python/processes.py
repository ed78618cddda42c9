"""Runs Python in a process of its own, for what depends on the state of a whole process."""

import os
import subprocess
import sys
import textwrap


def python(source, **variables):
    """Gives what it printed. A hang ends in an exception."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("IOP_")} | variables
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
