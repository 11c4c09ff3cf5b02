"""The place that the pipe runs in: whether calls can work there, and what participants must not read."""

import os
import tempfile
from functools import cache, lru_cache
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import NESTED, FusionError
from fusion_pipe.store.runs import Run

_MOST_HIDDEN_FILES = 100  # they go into one argument


@cache
def require_able() -> None:
    from fusion_pipe.calling.process import below_a_keeper

    if "FUSION_PARTICIPANT" in os.environ or below_a_keeper():
        raise FusionError(NESTED)
    require_outside_sandbox()


def require_outside_sandbox() -> None:
    """Codex leaves its variables set when a rule lifts its sandbox, so only trying tells."""
    if not any(name.startswith(("CODEX_THREAD_ID", "CODEX_SANDBOX")) for name in os.environ):
        return
    import socket

    try:
        socket.socket().close()
        tempfile.TemporaryFile(dir=files.private_dir(files.state_dir())).close()
    except OSError as error:
        raise FusionError(
            "Codex's sandbox blocks the network and the home folder, so no model can be called from it. Approve "
            "running this command outside the sandbox, or allow it for good by running this in your own terminal: "
            "fusion-pipe install --codex-rule"
        ) from error


@lru_cache(1)
def guarded_paths(run: Run) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """What participants must not read: siblings' drafts and the repo's credentials. And what they must not write."""
    snapshot = run.snapshot()
    left_out = [run.repo / path for path, why in snapshot["left_out"].items() if why == "credentials"]
    wanted = [run.path, run.repo / "runs", files.private_dir(run.work.parent), *left_out[:_MOST_HIDDEN_FILES]]
    # A repo's own link could aim a deny anywhere.
    hidden = {path for path in wanted if path.exists() and path.resolve() == path and str(path).isprintable()}
    git_dirs = [Path(layer["objects"]).parent for layer in snapshot["layers"].values() if layer["objects"]]
    protected = (run.repo, *git_dirs, files.cache_dir(), files.state_dir().resolve())
    return tuple(sorted(path for path in hidden if not hidden.intersection(path.parents))), protected
