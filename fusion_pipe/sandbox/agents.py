"""What an agent may read and write: its copy, the repo's dependencies and the system's tools.

A spike by a CLI with no sandbox of its own has two. The outer one holds the CLI, which needs its login and the
network. The inner one holds each shell command, and takes those away too.
"""

import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Reply
from fusion_pipe.sandbox import Mount, Policy, mounts
from fusion_pipe.util import files
from fusion_pipe.util.redact import CREDENTIAL_VARIABLE

# Where CLIs look for a project's hooks, plugins and MCP servers.
_AGENT_FILES = [".agent", ".agents", ".claude", ".codex", ".cursor", ".gemini", ".grok", ".kiro", ".mcp.json", ".qwen"]
_AGENT_FILES += [".opencode", "opencode.json", "opencode.jsonc"]
_CLI_HOMES = {"CLAUDE_CONFIG_DIR": ".claude", "CODEX_HOME": ".codex", "GROK_HOME": ".grok"}
_HOME_LOGINS = (".gemini", ".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".git-credentials")
_DOWNLOADED_SOURCES = {  # by the manifest of a project that has them: a tool's variable, its default, and the folder
    "go.mod": ("GOPATH", "go", "pkg/mod"),
    "Cargo.toml": ("CARGO_HOME", ".cargo", "registry/src"),
}
_NETWORK_FILES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "GOOGLE_APPLICATION_CREDENTIALS")


def why_unavailable(call: Call) -> Reply | None:
    return Reply(reason="sandbox", detail=sandbox.problem()) if call.role.writes and sandbox.problem() else None


def private(call: Call) -> list[Path]:
    return [*call.workspace.hidden, *call.workspace.protected]


def logins() -> list[Path]:
    """The usual folders of logins and keys, for a CLI that can only be told what not to read."""
    config, data = files.user_dir("XDG_CONFIG_HOME", ".config"), files.user_dir("XDG_DATA_HOME", ".local/share")
    paths = [files.user_dir(variable, name) for variable, name in _CLI_HOMES.items()]
    paths += [config, data / "opencode", *(Path.home() / name for name in _HOME_LOGINS)]
    return [path.resolve() for path in paths if path.exists()]


def dependencies(call: Call) -> list[Path]:
    """The source of the repo's dependencies: installed in the user's repo, or downloaded by Go or Cargo."""
    if not call.reads:
        return []
    downloaded = [
        files.user_dir(variable, default) / folder
        for manifest, (variable, default, folder) in _DOWNLOADED_SOURCES.items()
        if (call.workspace.copy / manifest).exists()
    ]
    return [*call.workspace.dependencies, *(folder.resolve() for folder in downloaded if folder.is_dir())]


def readable(call: Call, program: str | None = None) -> list[Path]:
    """All but the copy. With `program`, also what that was installed with."""
    pythons = [str(folder / "bin/python") for folder in call.workspace.dependencies]
    paths = [*sandbox.tools([*pythons, *filter(None, [program])], private(call)), *dependencies(call)]
    if program and (found := shutil.which(program)):
        real = Path(found).resolve()
        paths.append(next((folder for folder in reversed(real.parents) if folder.name == "node_modules"), real))
    return paths


def scratch(call: Call) -> Path:
    """A spike's temporary folder, which goes with its copy."""
    return files.private_dir(call.workspace.copy.with_name("tmp"))


def disable_agent_files(copy: Path) -> None:
    """Move a project's agent settings aside, in a copy that one participant has to itself."""
    for name in _AGENT_FILES:
        if os.path.lexists(copy / name):
            (copy / name).rename(copy / f"{name}.disabled-{os.urandom(2).hex()}")


def can_nest() -> bool:
    """Seatbelt cannot. There a spike has only the inner sandbox, so its CLI must be given no tool but the shell."""
    return sandbox.kind() == "bubblewrap"


def around_cli(call: Call, program: str, own: list[Mount]) -> list[str]:
    """`own` are the CLI's settings and login."""
    copy = call.workspace.copy
    network = [Path("/etc/resolv.conf").resolve(), *(Path(os.environ[n]) for n in _NETWORK_FILES if os.environ.get(n))]
    allowed = [*mounts("read", [*readable(call, program), *network, copy]), *own]
    if can_nest():  # empty and writable, since CLIs write here as they start
        allowed = [*mounts("hide", [Path.home(), Path("/tmp")]), *allowed]
    if call.role.writes:
        allowed += [*mounts("write", [copy, scratch(call)]), Mount(copy.with_name("bin"), "read")]
    return sandbox.command(Policy(allowed, network=True, nests=call.role.writes))


def shell(call: Call, also_unset: Iterable[str] = ()) -> Path:
    """A `bash` for a spike's CLI to use. It lies beside the copy, where nothing inside can rewrite it."""
    copy = call.workspace.copy
    allowed = [*mounts("read", readable(call)), *mounts("write", [copy, scratch(call)])]
    # With no outer sandbox, the CLI's own git would obey whatever the shell wrote into the repo's configuration.
    allowed.append(Mount(Path("/tmp"), "hide") if can_nest() else Mount(copy / ".git", "read"))
    unset = [word for name in (*filter(CREDENTIAL_VARIABLE.search, os.environ), *also_unset) for word in ("-u", name)]
    # The PATH has no place for this script, which cannot run inside itself.
    variables = ["env", *unset, f"PATH={files.safe_path()}", f"TMPDIR={scratch(call)}"]
    argv = [*variables, *sandbox.command(Policy(allowed, is_nested=True)), shutil.which("bash") or "sh"]
    script = copy.with_name("bin") / "bash"
    files.write(script, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'))
    script.chmod(0o700)
    return script


def around_dependencies(call: Call) -> list[str] | None:
    """For a CLI that follows links wherever they lead: of the user's repo, only the dependencies are left to find.

    None if that cannot be had here.
    """
    installed = call.workspace.dependencies if call.reads else ()
    repos = [path for path in call.workspace.protected if any(path in folder.parents for folder in installed)]
    if not repos:
        return []
    needed = (Path.home().resolve(), files.cache_dir())
    if any(path.is_relative_to(repo) for path in needed for repo in repos) or sandbox.problem():
        return None
    allowed = [Mount(Path("/"), "write"), *mounts("hide", repos), *mounts("read", installed)]
    return sandbox.command(Policy(allowed, network=True))


def around_unknown_agent(call: Call) -> list[str]:
    """For an agent whose needs are unknown: all is as usual, but for the user's repo, other copies and the run."""
    if sandbox.problem():
        return []
    workspace = call.workspace
    allowed = [*mounts("write", [Path("/"), workspace.copy]), *mounts("read", workspace.protected)]
    return sandbox.command(Policy([*allowed, *mounts("hide", workspace.hidden)], network=True))
