"""opencode does not confine its shell, so its spikes run in bubblewrap, twice over.

The outer sandbox holds opencode itself: it can write only to the copy, but needs its login and the network. The
inner one holds each shell command, and takes those away too.
"""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from fusion_pipe import files
from fusion_pipe.calls import Call


def outer(call: Call, login: Path, config_dirs: list[Path]) -> list[str]:
    argv = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-user", "--unshare-pid", "--proc", "/proc"]
    # opencode stops if it cannot write to its folders, so it gets throwaway ones with the user's files in them.
    state = files.user_dir("XDG_STATE_HOME", ".local/state") / "opencode"
    cache = files.user_dir("XDG_CACHE_HOME", ".cache") / "opencode"
    made = [files.private_dir(folder) for folder in (login.parent, state, cache, config_dirs[0])]
    for folder in {folder.resolve() for folder in (*made, *config_dirs) if folder.is_dir()}:
        argv += ["--tmpfs", str(folder)]
        for child in () if folder in (login.parent.resolve(), state.resolve()) else folder.iterdir():
            argv += ["--ro-bind-try", str(child), str(child)]
    argv += _hide(path for path in call.hidden if path not in (login.resolve(), config_dirs[0].resolve()))
    scratch = str(files.private_dir(call.repo.with_name(".tmp")))
    argv += ["--bind-try", str(login), str(login.resolve())]  # writable: a refreshed login must not be lost
    argv += ["--bind", str(call.repo), str(call.repo), "--bind", scratch, scratch, "--setenv", "TMPDIR", scratch]
    argv += ["--cap-drop", "ALL", *(["--cap-add", "CAP_SETFCAP"] if os.geteuid() == 0 else [])]  # root needs it to nest
    return [*argv, "--die-with-parent", "--"]


def shell(call: Call, secret_paths: Iterable[Path], secret_variables: Iterable[str]) -> Path:
    """A `bash` for opencode to use. It lies beside the copy, where nothing inside can rewrite it."""
    argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-net", "--cap-drop", "ALL"]
    argv += _hide([Path("/run"), *secret_paths])  # /run has the sockets of daemons that could write anywhere
    argv += [word for name in secret_variables for word in ("--unsetenv", name)]
    script = call.repo.with_name("bash")
    files.write(script, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} -- bash "$@"\n'))
    script.chmod(0o700)
    return script


def _hide(paths: Iterable[Path]) -> list[str]:
    real = [path.resolve() for path in paths if path.exists()]
    mounts = (["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)] for path in real)
    return [word for mount in mounts for word in mount]
