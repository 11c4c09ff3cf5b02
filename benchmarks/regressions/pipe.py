"""Calling the installed command, as a user would."""

import subprocess
import sys
from pathlib import Path
from string import Template

from fusion_pipe.errors import DONE, FAILED, FusionError
from fusion_pipe.run import is_run, run_at
from fusion_pipe.run.status import Status
from fusion_pipe.util import files


def prompt(name: str, **slots: object) -> str:
    return Template(Path(__file__).with_name(f"{name}.md").read_text()).substitute(slots)


def call(*args: str, repo: Path, run: Path, timeout: float) -> Status:
    """Exit 1 is no error here, since it also means that a review found something."""
    argv = [sys.executable, "-P", "-m", "fusion_pipe", *args, "--run", str(run), "--timeout", str(timeout), "--json"]
    ended = subprocess.run(argv, cwd=repo, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    files.write(log := run.with_suffix(".log"), ended.stderr + ended.stdout)
    if ended.returncode not in (DONE, FAILED) or not is_run(str(run)):
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise FusionError(f"`{args[0]}` exited {ended.returncode} (see {log}): {last_line}")
    return run_at(str(run)).load()


def ask(participant: str, text: str, role: str, repo: Path, run: Path, timeout: float) -> Status:
    """One participant gets this text alone."""
    files.write(file := run.with_suffix(".md"), text)
    return call("fan", participant, "--role", role, "--prompt", str(file), repo=repo, run=run, timeout=timeout)
