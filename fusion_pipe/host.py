"""Whether the pipe runs inside the sandbox of its host, Codex or Claude Code, where no model can be called."""

import os
import socket
import tempfile

from fusion_pipe.errors import FusionError
from fusion_pipe.util import files

_CODEX = (
    "Codex's sandbox blocks the network and the home folder, so no model can be called from it. Approve running this "
    "command outside the sandbox, or allow it for good by running this in your own terminal: "
    "fusion-pipe install --codex-rule"
)
_CLAUDE = (
    "Claude Code's sandbox blocks the network and the home folder, so no model can be called from it. Approve running "
    'this command outside the sandbox, or allow it for good by adding "fusion-pipe *" to `sandbox.excludedCommands` in '
    "~/.claude/settings.json."
)
_REFUSALS = {"CODEX_THREAD_ID": _CODEX, "CODEX_SANDBOX": _CODEX, "SANDBOX_RUNTIME": _CLAUDE}  # by a variable's start


def require_outside_sandbox() -> None:
    """A host's variables may stay set when the user lifts or widens its sandbox, so only trying tells."""
    refusals = [refusal for start, refusal in _REFUSALS.items() if any(name.startswith(start) for name in os.environ)]
    if not refusals:
        return
    try:
        socket.socket().close()
        tempfile.TemporaryFile(dir=files.private_dir(files.state_dir())).close()
    except OSError as error:
        raise FusionError(refusals[0]) from error
