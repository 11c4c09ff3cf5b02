"""Sandboxes, on bubblewrap, for CLIs that do not confine themselves.

A spike has two. The outer one holds the CLI: it can write only to the copy, but needs its login and the network.
The inner one holds each shell command, and takes those away too.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.redact import CREDENTIAL_VARIABLE
from fusion_pipe.calling.calls import Call, Reply

# Where CLIs look for a project's hooks, plugins and MCP servers.
_AGENT_FILES = [".agent", ".agents", ".claude", ".codex", ".cursor", ".gemini", ".grok", ".kiro", ".mcp.json", ".qwen"]
_AGENT_FILES += [".opencode", "opencode.json", "opencode.jsonc"]


@cache
def problem() -> str | None:
    """Why bubblewrap cannot work here."""
    if not shutil.which("bwrap"):
        return "bwrap was not found" if sys.platform == "linux" else "bubblewrap runs only on Linux"
    argv = ["bwrap", "--ro-bind", "/", "/", "--unshare-user", "--unshare-pid", "--proc", "/proc", sys.executable, "-V"]
    probe = subprocess.run(argv, capture_output=True, text=True)
    return (probe.stderr.strip() or "bwrap failed") if probe.returncode else None


def refusal(call: Call) -> Reply | None:
    return Reply(reason="sandbox", detail=problem()) if call.write and problem() else None


def credential_homes() -> list[Path]:
    """The usual places of logins and keys, for a shell to be denied."""
    claude, codex = files.user_dir("CLAUDE_CONFIG_DIR", ".claude"), files.user_dir("CODEX_HOME", ".codex")
    config = files.user_dir("XDG_CONFIG_HOME", ".config")
    paths = [
        *(claude / name for name in ("projects", ".credentials.json", "settings.json")),
        *(codex / name for name in ("sessions", "auth.json", "config.toml")),
        *(files.user_dir("GROK_HOME", ".grok") / name for name in ("sessions", "auth.json", "config.toml")),
        files.user_dir("XDG_DATA_HOME", ".local/share") / "opencode",
        *(config / name for name in ("opencode", "gh", "gcloud")),
        *(Path.home() / name for name in (".gemini", ".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".git-credentials")),
    ]
    return [path.resolve() for path in paths if path.exists()]


def denied(call: Call) -> list[Path]:
    """All that a participant's shell must not read. No path lies in another, which some sandboxes cannot mount."""
    paths = {*call.hidden, *credential_homes()}
    paths = {path for path in paths if not any(needed.is_relative_to(path) for needed in (call.repo, *call.protected))}
    return sorted(path for path in paths if not paths.intersection(path.parents))


def scratch(call: Call) -> Path:
    """A spike's temporary folder, which goes with its copy."""
    return files.private_dir(call.repo.with_name("tmp"))


def disarm(copy: Path) -> None:
    """Move a project's agent settings aside, in a copy that one participant has to itself."""
    for name in _AGENT_FILES:
        if os.path.lexists(copy / name):
            (copy / name).rename(copy / f"{name}.disabled-{os.urandom(2).hex()}")


def outer(call: Call, own: Iterable[Path], writable: Iterable[Path]) -> list[str]:
    """`own` are the CLI's folders: it gets throwaway ones, with their files there to read."""
    argv = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-user", "--unshare-pid", "--proc", "/proc"]
    own = {folder.resolve() for folder in own if folder.is_dir()}
    argv += _hide(path for path in denied(call) if path not in own)
    for folder in own:
        argv += ["--tmpfs", str(folder), *_bind("--ro-bind-try", folder.iterdir())]
    argv += _bind("--bind-try", (*writable, call.repo, scratch(call)))
    argv += ["--cap-drop", "ALL", *(["--cap-add", "CAP_SETFCAP"] if os.geteuid() == 0 else [])]  # root needs it to nest
    return [*argv, "--setenv", "TMPDIR", str(scratch(call)), "--die-with-parent", "--"]


def shell(call: Call, also_hidden: Iterable[Path] = (), also_unset: Iterable[str] = ()) -> Path:
    """A `bash` for the CLI to use. It lies beside the copy, where nothing inside can rewrite it."""
    argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-net", "--cap-drop", "ALL"]
    argv += _hide({Path("/run"), *denied(call), *also_hidden})  # /run has the sockets of daemons that write anywhere
    for name in (*filter(CREDENTIAL_VARIABLE.search, os.environ), *also_unset):
        argv += ["--unsetenv", name]
    argv += ["--setenv", "PATH", files.safe_path()]  # without this script, which cannot run inside itself
    script = call.repo.parent / "bin/bash"
    files.write(
        script, os.fsencode(f'#!/bin/sh\nexec {shlex.join([*argv, "--", shutil.which("bash") or "sh"])} "$@"\n')
    )
    script.chmod(0o700)
    return script


def around_an_agent(call: Call) -> list[str]:
    """For an agent whose needs are unknown: all is as usual, but for the user's repo, other copies and the run."""
    if problem():
        return []
    argv = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
    argv += _bind("--ro-bind-try", call.protected) + _hide(call.hidden) + _bind("--bind", [call.repo])
    return [*argv, "--die-with-parent", "--"]


def _bind(option: str, paths: Iterable[Path]) -> list[str]:
    return [word for path in paths for word in (option, str(path), str(path))]


def _hide(paths: Iterable[Path]) -> list[str]:
    real = sorted((path.resolve() for path in paths if path.exists()), reverse=True)  # the inner before the outer
    mounts = (["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)] for path in real)
    return [word for mount in mounts for word in mount]
