"""Which work is reviewed: where it starts, where it ends, and how hard it is looked at."""

import re
from pathlib import Path

from msgspec import Struct, field

from fusion_pipe import workspace
from fusion_pipe.errors import FusionError
from fusion_pipe.review.records import PlanLink, Pull
from fusion_pipe.run import receipt, run_at
from fusion_pipe.run.status import Author
from fusion_pipe.util import files
from fusion_pipe.util.git import Git, user_git
from fusion_pipe.util.text import note

_USUAL_BRANCHES = ("main", "master", "trunk", "develop")


class Subject(Struct, kw_only=True):
    """What the user asked to have reviewed, and how."""

    is_diff: bool = False
    base: str | None = None  # None is the current commit, and "" the time before the first
    end: str | None = None  # a commit's name, or workspace.STAGED; None is the working tree
    pull: Pull | None = None
    store: str | None = None  # where the pull request was fetched to
    preset: str | None = None
    packs: list[str] = field(default_factory=list)
    author: Author | None = None
    after: str | None = None
    excluded: list[str] = field(default_factory=list)
    plan: PlanLink | None = None
    plan_text: str = ""

    @property
    def source(self) -> workspace.Source:
        return workspace.Source(self.end, self.store)


def resolve(repo: Path, spec: str) -> tuple[str | None, str | None]:
    """The base and the end for `--diff SPEC`."""
    if not spec:
        return None, None
    start, *rest = re.split(r"\.\.\.?", spec, maxsplit=1)
    git, end = user_git(repo), (rest[0] or "HEAD") if rest else None
    tip = workspace.commit(git, end or "HEAD")
    base = merge_base(git, workspace.commit(git, start or "HEAD"), tip, spec)
    upstream = _upstream(git, start)
    newer_base = git("merge-base", upstream, tip, check=False) if upstream else ""
    if newer_base not in ("", base, tip) and git("merge-base", base, newer_base, check=False) == base:
        short_name = git("rev-parse", "--abbrev-ref", upstream)
        note(f"Your {start} is behind {short_name}, so the base is taken from {short_name}.")
        return newer_base, end
    return base, end


def merge_base(git: Git, start: str, tip: str, name: str) -> str:
    if not (base := git("merge-base", start, tip, check=False)):
        raise FusionError(f"'{name}' has no merge base here. In a shallow clone, run: git fetch --unshallow")
    return base


def _upstream(git: Git, branch: str) -> str:
    """The remote's branch for a local one, if there is one."""
    if not (branch and _exists(git, f"refs/heads/{branch}")):
        return ""
    configured = git("for-each-ref", "--format=%(upstream)", f"refs/heads/{branch}")
    return next((name for name in (configured, f"refs/remotes/origin/{branch}") if name and _exists(git, name)), "")


def _exists(git: Git, ref: str) -> bool:
    return bool(git("show-ref", "--verify", ref, check=False))


def usual(repo: Path) -> tuple[str | None, str | None]:
    """The base and the end for a review that names no work: what is uncommitted, or else the branch."""
    worktrees = (worktree for _, worktree in workspace.worktrees(repo))
    if not (repo / ".git").exists() or any(worktree.work or worktree.staged for worktree in worktrees):
        note("This is the uncommitted work.")
        return None, None
    git = user_git(repo)
    remotes = [f"refs/remotes/{remote}" for remote in remotes_of(git)]
    candidates = [f"{remote}/{name}" for remote in remotes for name in ("HEAD", *_USUAL_BRANCHES)]
    candidates += [f"refs/heads/{name}" for name in _USUAL_BRANCHES]
    if not (default := next((ref for ref in candidates if _exists(git, ref)), None)):
        raise FusionError("nothing is uncommitted, and no default branch was found. Name a base with --diff BASE.")
    branch = git("rev-parse", "--abbrev-ref", default)
    note(f"Nothing is uncommitted, so this is the branch since {branch}.")
    return resolve(repo, branch)


def remotes_of(git: Git) -> list[str]:
    """In a fork, work is merged into `upstream`, so that one comes first."""
    return sorted(git("remote", check=False).split(), key=lambda name: (name != "upstream", name != "origin"))


def recorded_plan(folder: str) -> tuple[PlanLink, str]:
    """The link to a run's recorded plan, and the plan's text."""
    run = run_at(folder)
    kept = receipt.read(run)
    if not kept.plan or "plan.md" not in kept.files:
        raise FusionError(f"{run.path} has no recorded plan. Give --plan the run in which the plan was voted on.")
    if problems := receipt.problems(run, kept):
        raise FusionError(f"the plan in {run.path} is not as it was recorded: {problems[0]}. Record it again.")
    text = files.decode(run.sealed("plan.md", kept.files["plan.md"]), run.path / "plan.md")
    return PlanLink(run=kept.run, decision=kept.decision, sha256=kept.plan, receipt=kept.sha256), text
