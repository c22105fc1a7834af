"""Runs code in a Python process of its own."""

import os
import subprocess
import sys
import textwrap

# Only against a hang. Every one of these jobs takes a few seconds.
PATIENCE = 240


def started(code, *arguments, **settings):
    """`settings` change the environment, and None takes a variable out of it."""
    environment = {
        name: str(one) for name, one in (os.environ | settings).items() if one is not None
    }
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, encoding="utf-8", **pipes)


def finished(process, status=0):
    """What it printed, to standard output and then to standard error."""
    with process:
        try:
            printed = "".join(process.communicate(timeout=PATIENCE))
        finally:
            process.kill()
    assert process.returncode == status, printed
    return printed


def output_of(code, *arguments, **settings):
    return finished(started(code, *arguments, **settings))
