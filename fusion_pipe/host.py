"""The place that the pipe runs in: whether calls can work there, and what participants must not read."""

import os
import tempfile
from functools import cache
from pathlib import Path

from fusion_pipe import files
from fusion_pipe.errors import NESTED, FusionError
from fusion_pipe.runs import Run

_MOST_HIDDEN_FILES = 100  # they go into one argument


@cache
def require_able() -> None:
    from fusion_pipe.process import below_a_keeper

    if below_a_keeper():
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


def hidden_paths(run: Run, copy: Path) -> tuple[Path, ...]:
    """Siblings' drafts, transcripts that may quote them, and the usual homes of credentials."""
    snapshot, home = run.snapshot(), Path.home()
    claude, codex = files.user_dir("CLAUDE_CONFIG_DIR", ".claude"), files.user_dir("CODEX_HOME", ".codex")
    left_out = [run.repo / path for path, why in snapshot["left_out"].items() if why == "credentials"]
    wanted = [
        run.path,
        run.repo / "runs",
        files.private_dir(run.work.parent),
        *(claude / name for name in ("projects", ".credentials.json", "settings.json")),
        *(codex / name for name in ("sessions", "auth.json", "config.toml")),
        files.user_dir("XDG_DATA_HOME", ".local/share") / "opencode/auth.json",
        files.user_dir("XDG_CONFIG_HOME", ".config") / "opencode",
        *(home / name for name in (".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".git-credentials", ".config/gh")),
        *left_out[:_MOST_HIDDEN_FILES],
    ]
    needed = [copy, *(Path(layer["objects"]) for layer in snapshot["layers"].values() if layer["objects"])]
    # A repo's own link could aim a deny anywhere.
    plain = [path for path in wanted if not (path.is_relative_to(run.repo) and path.resolve() != path)]
    paths = {path.resolve() for path in plain if path.exists() and str(path).isprintable()}
    paths = {path for path in paths if not any(other.is_relative_to(path) for other in needed)}
    return tuple(sorted(path for path in paths if not paths.intersection(path.parents)))
