"""What several providers share."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from fusion_pipe import files
from fusion_pipe.calls import Reply
from fusion_pipe.errors import FusionError


def nothing() -> None:
    return None


def missing(*programs: str, reason: str = "not_installed") -> Reply | None:
    absent = [program for program in programs if not shutil.which(program)]
    return Reply(reason=reason, detail=f"{absent[0]} was not found") if absent else None


def broken_bubblewrap() -> Reply | None:
    if absent := missing("bwrap", reason="sandbox"):
        return absent
    probe = subprocess.run(
        ["bwrap", "--ro-bind", "/", "/", "--unshare-user", "--unshare-pid", "--proc", "/proc", sys.executable, "-V"],
        capture_output=True,
        text=True,
    )
    return Reply(reason="sandbox", detail=probe.stderr) if probe.returncode else None


def succeeds(*argv: str) -> bool:
    """Runs in the root folder, where no repo's settings apply."""
    try:
        ran = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return ran.returncode == 0


def settings(path: Path, parse: Callable[[str], object]) -> files.Json:
    """A CLI's own settings file. Going on without a broken one could bill the wrong account."""
    if not path.is_file():
        return {}
    text = files.decode(files.read_input(path), path)
    try:
        parsed = parse(text) if text.strip() else {}
    except ValueError as error:
        raise FusionError(f"cannot read {path}: {error}. Mend that file.") from error
    return parsed if isinstance(parsed, dict) else {}
