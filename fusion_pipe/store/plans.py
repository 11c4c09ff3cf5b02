"""The texts that were put to a vote. A run keeps each one."""

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.redact import redact
from fusion_pipe.store.runs import Run


def text_of(content: bytes, name: str) -> str:
    if not (text := files.decode(content, name)).strip():
        raise FusionError(f"{name} is empty. Write the plan in it.")
    return text


def keep(run: Run, content: bytes) -> dict[str, str]:
    """Store it byte for byte, but for credentials."""
    stored = redact(content.decode(errors="surrogateescape"))[0].encode(errors="surrogateescape")
    sha256 = files.sha256(stored)
    files.write(run.path / f"plans/{sha256[:16]}.md", stored)
    return {"file": f"plans/{sha256[:16]}.md", "sha256": sha256}
