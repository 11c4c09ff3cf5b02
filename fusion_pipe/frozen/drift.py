"""What the user has changed since a run froze the tree."""

import os
from pathlib import Path

from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import user_git
from fusion_pipe.base.text import note
from fusion_pipe.frozen import snapshot
from fusion_pipe.store.runs import Run


def refresh_drift(run: Run) -> list[str]:
    if run.load().get("review", {}).get("end"):  # a range of commits was frozen, and not the tree
        return []
    try:
        drifted = _drift(run.repo, run.snapshot()["layers"])
    except FusionError as error:
        note(f"Cannot tell what has drifted: {error}")
        return []
    with run.edit() as status:
        status["drift"] = drifted
    return drifted


def _drift(root: Path, frozen: dict[str, Json]) -> list[str]:
    """The paths whose content is no longer what was frozen. Committing alone changes none."""
    present = snapshot.layers(root)
    paths = [prefix or "./" for prefix in frozen.keys() ^ present.keys()]
    for prefix in frozen.keys() & present.keys():
        then, now = frozen[prefix], present[prefix]
        old, new = _committed_changes(root / prefix, then["head"], now["head"])
        old, new = old | then["changed"], new | now["changed"]
        hidden = {*then["absent"], *now["absent"]}
        paths += [prefix + path for path in {*old, *new} - hidden if old.get(path, "") != new.get(path, "")]
    return sorted(paths)


def _committed_changes(folder: Path, then: str | None, now: str | None) -> tuple[Json, Json]:
    if then == now:
        return {}, {}
    empty = user_git(folder, "hash-object", "-t", "tree", os.devnull).strip()
    changes = snapshot.raw_diff(
        user_git(folder, "diff-tree", "-r", "-z", "--ignore-submodules", then or empty, now or empty)
    )
    return {path: old for path, old, _ in changes}, {path: new for path, _, new in changes}
