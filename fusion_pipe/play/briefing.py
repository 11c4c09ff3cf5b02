"""Starting a run: freezing the repo and writing the brief."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import note, unique
from fusion_pipe.frozen import copies, snapshot
from fusion_pipe.play import brief, host
from fusion_pipe.play.brief import Packet, Request
from fusion_pipe.settings.config import Config
from fusion_pipe.store import runs
from fusion_pipe.store.runs import Run


def start(
    request: Request,
    folder: str | None,
    repo: Path,
    config: Config,
    packet: Packet | None = None,
    commit: str | None = None,
) -> Run:
    """A new run, or the run in `folder` with this request as its brief. With `commit`, that is frozen, not the tree."""
    host.require_outside_sandbox()
    if folder and runs.exists(folder):
        run = runs.at(folder)
        run.require_own()
        status = run.load()
        if status["brief"]["key"] != request.key:
            if request.subject or status.get("findings") or status.get("review", {}).get("bases"):
                raise FusionError("a review has one brief, on a tree frozen for it. Start a new run, with --after.")
            _write(run, request, config, packet)
        return run
    with runs.create(folder, repo) as run:
        files.private_dir(run.stored_files.parent)
        frozen = snapshot.freeze(repo, run.stored_files, config.carry, commit)
        run.stored_files.chmod(0o600)
        files.write_json(manifest := run.stored_files.with_name("manifest.json"), frozen)
        with run.edit() as status:
            facts = {"head": frozen["layers"][""]["head"], "left_out": frozen["left_out"]}
            status["snapshot"] = facts | {"sha256": files.sha256(manifest.read_bytes())}
        _write(run, request, config, packet)
    # Dependencies matter to spikes, and a prompt that is sent as it is leads to none.
    left_out = {path: why for path, why in frozen["left_out"].items() if not request.verbatim or why != "dependencies"}
    for line in brief.left_out_lines(left_out):
        note(f"Left out of the copy. {line}")
    return run


def unfinished(
    repo: Path, request: Request, names: list[str], lacks: Callable[[Run, Json], bool], detached: bool
) -> Run | None:
    """The run that this very command left without all its answers, so that repeating it buys none twice."""
    for run in islice(runs.own_runs(repo), 50):
        status = run.load()
        if status["brief"]["key"] == request.key and {*status["roster"]} == {*names}:
            if status["write_leak"] or run.is_recorded or not lacks(run, status):
                return None
            if status["running"] and not detached:
                note(f"The same task is running in {run.path}. This is a second run of it; `cancel` stops either.")
                return None
            note(f"Going on with the unfinished run {run.path}. For a fresh one, give --run a new folder.")
            return run
    return None


@contextmanager
def scratch_run(request: Request, repo: Path, config: Config) -> Iterator[Run]:
    """A run that leaves nothing behind."""
    with tempfile.TemporaryDirectory() as folder:
        run = start(request, folder, repo, config)
        entry = runs.registry(repo) / run.id
        entry.unlink()  # at once, so that no other command takes it for the latest
        try:
            yield run
        finally:
            copies.evict(0, only=run.id)
            files.remove(run.work)


def _write(run: Run, request: Request, config: Config, packet: Packet | None) -> None:
    parts, review = ([(None, request.task)], None) if request.verbatim else brief.compose(run, request, packet)
    pieces, redacted, spans, length = [], 0, {}, 0
    for path, part in parts:
        clean, found = redact(part)
        if path:
            spans[path] = [length, length + len(clean)]
        pieces.append(clean)
        length, redacted = length + len(clean), redacted + found
    if redacted and config.secrets == "block":
        raise FusionError(f"the brief holds {redacted} credential(s). Take them out, or set `secrets: redact`.")
    content = "".join(pieces).encode(errors="replace")
    if len(content) > files.MAX_INPUT:
        raise FusionError(
            f"the brief is over the limit of {files.MAX_INPUT:,} bytes. Name fewer files, or a smaller diff."
        )
    with run.edit() as status:
        name = unique("brief", (path.stem for path in run.path.glob("brief*.md"))) + ".md"
        files.write(run.path / name, content)
        status["brief"] = {"file": name, "sha256": files.sha256(content), "key": request.key, "redacted": redacted}
        status["brief"]["sections"] = spans
        status.pop("review", None)
        status |= {"review": review | {"task": redact(request.task)[0]}} if review else {}
    if redacted:
        note(f"Redacted {redacted} credential(s) from the brief.")
