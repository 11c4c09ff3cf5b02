"""Reading a run of format 1. Nothing else knows that format."""

import copy
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec

from fusion_pipe import endings, workspace
from fusion_pipe.errors import FAILED, FusionError
from fusion_pipe.run import Run, receipt
from fusion_pipe.run.status import FORMAT, Layer, RoundRecord, Snapshot, Status
from fusion_pipe.util import files
from fusion_pipe.util.files import Json
from fusion_pipe.util.git import scratch_git

_ORIGINAL = ".status-1.json"  # as it was before the first command of a later release rewrote it
_TREES = ".snapshot/trees.json"
_OPEN_KEYS = ("drift", "aggregate", "sarif", "html", "running", "latest", "participants", "totals", "spans", "budget")


def open_status(folder: Path, stored: Json) -> Status:
    """A receipt of format 1 vouches for the status as it was stored, so that is kept beside the migrated one."""
    status = _migrate(folder, stored)
    with suppress(OSError):  # where this cannot be written, nor can the migrated status
        files.write(folder / _ORIGINAL, json.dumps(stored))
    return status


def is_as_recorded(run: Run, status: Status, recorded_digest: str) -> bool:
    try:
        stored = json.loads((run.path / "status.json").read_text("utf-8-sig"))
        if stored["format"] != 1:
            stored = json.loads((run.path / _ORIGINAL).read_text())
        rounds = {name: round_ | {"turn": None} for name, round_ in stored["rounds"].items()}
        vouched = {key: value for key, value in stored.items() if key not in _OPEN_KEYS} | {"rounds": rounds}
        is_same = receipt.status_digest(_migrate(run.path, stored)) == receipt.status_digest(status)
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return False
    return is_same and files.digest(vouched) == recorded_digest


def _name_roles(old: Json) -> None:
    """Two roles were told from their namesakes by other keys."""
    for round_ in old["rounds"].values():
        if round_["role"] == "cross" and round_.get("aside"):
            round_["role"] = "challenge"
        elif "pairs" in round_:
            round_["role"] = "rank"
        elif round_["role"] in ("review", "adversarial"):
            round_["of"] = old["brief"]["file"]


def _migrate(folder: Path, stored: Json) -> Status:
    old = copy.deepcopy(stored)
    review = old.get("review") or {}
    _name_roles(old)
    _migrate_review(old, review)
    is_review = "findings" in old or any(r["role"] in ("review", "adversarial") for r in old["rounds"].values())
    old |= {"format": FORMAT, "mode": "review" if is_review else "plan", "author": review.get("author")}
    old["running"] = {f"{token}.{name}": name for token, name in old["running"].items()}
    old["brief"] = (old["brief"] or {"file": "", "sha256": "", "key": ""}) | {"role": _role(review)}
    old["snapshot"] = (old["snapshot"] or {}) | {"end": review.get("end")}
    status = msgspec.convert(old, Status)
    for kept in status.rounds.values():
        kept.key = _key(folder, status, kept)
    status.summarise()
    return status


def _migrate_review(old: Json, review: Json) -> None:
    if review:
        review["unseen"] = dict.fromkeys(review["not_shown"], "it was left out")
    for name, check in old.get("checks", {}).items():
        sides = filter(None, (check["head"], check["base"]))
        check |= {"detail": check["head"]["detail"], "logs": [side["log"] for side in sides if side["log"]]}
        if check.get("waiver") and review:
            review.setdefault("waivers", {})[f"check {name}"] = check["waiver"]


def _role(review: Json) -> str:
    """A brief with named files alone had a review's facts too, though most were for plans."""
    return review["role"] if review.get("bases") or review.get("author") or review.get("packs") else "draft"


def _key(folder: Path, status: Status, round_: RoundRecord) -> str:
    """The key by which a repeated command finds the round today."""
    if round_.role_name == "cross" and round_.of:
        return status.check_key(round_.of)
    if round_.role_name != "vote":
        return round_.key
    # Format 1 took an accept with a rider for a yes. Such a vote keeps its old key, so that it can be taken again.
    accepts = (folder / call.file for call in round_.answers() if call.verdict == "accept")
    are_clear = all(
        file.is_file() and endings.VOTE.read(file.read_text("utf-8", "replace")) == "accept" for file in accepts
    )
    return status.vote_key(round_) if are_clear else round_.key


def snapshot(run: Run, stored: Snapshot) -> Snapshot:
    """The freeze as git trees. Format 1 kept each repo's commit, and a zip of the files that differed from it."""
    if (run.path / _TREES).is_file():
        return msgspec.convert(json.loads((run.path / _TREES).read_text()), Snapshot)
    if not run.is_own:  # its manifest could name any folder of objects
        return stored
    try:
        manifest = json.loads((run.path / ".snapshot/manifest.json").read_text())
        with zipfile.ZipFile(run.path / ".snapshot/files.zip") as archive:
            layers = {prefix: _layer(old, archive, run.objects(prefix)) for prefix, old in manifest["layers"].items()}
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise FusionError(f"the snapshot in {run.path} is damaged ({error}). Start a new run.", FAILED) from error
    migrated = Snapshot(stored.head, layers[""].tree, stored.end, layers, manifest["left_out"], manifest["carry"])
    files.write_json(run.path / _TREES, migrated)
    return migrated


def _layer(old: Json, archive: zipfile.ZipFile, store: Path) -> Layer:
    with scratch_git(old["format"]) as scratch:
        for entry in filter(None, old["changed"].values()):
            scratch.raw("hash-object", "-w", "--stdin", stdin=archive.read(entry.split()[1]))
        base = workspace.Worktree(scratch, old["format"], head=old["head"]).base
        tree = workspace.write_tree(scratch.borrowing(old["objects"]), base, old["changed"])
        layer = Layer(tree, old["head"], objects=old["objects"], absent=old["absent"])
        if old["changed"]:
            workspace.keep_objects(scratch.borrowing(old["objects"]), base, layer, store)
    return layer
