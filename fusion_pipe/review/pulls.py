"""Fetching a pull request into a store of the pipe's own. The user's repo is only read."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusion_pipe.errors import FusionError
from fusion_pipe.review import subject
from fusion_pipe.review.records import Pull
from fusion_pipe.util import files
from fusion_pipe.util.git import Git, GitError, user_git
from fusion_pipe.util.text import note, one_line

_KEPT_STORES = 8
_GH_SECONDS = 60
_URL = re.compile(r"https?://[^/]+/(?P<project>[^/]+/[^/]+)/pull/(?P<number>\d+)([/?#].*)?")
_LOGIN_SETTINGS = r"^(http|credential)\.|^core\.(sshcommand|askpass)$"
_LOGIN_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_TERMINAL_PROMPT")


def named(repo: Path, text: str) -> Pull:
    """From a number or a URL."""
    git = user_git(repo)
    remotes, number = subject.remotes_of(git), text.strip().removeprefix("#")
    if url := _URL.fullmatch(number):
        ending = re.compile(rf"(?i)[/:]{re.escape(url['project'])}(\.git)?/?$")
        remotes = [name for name in remotes if ending.search(git("config", f"remote.{name}.url", check=False))]
        if not remotes:
            raise FusionError(f"no remote of {repo} is {url['project']}. Run this in a clone of it.")
        number = url["number"]
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise FusionError(f"'{one_line(text)}' is no pull request. Give --pr its number or its URL.")
    if not remotes:
        raise FusionError(f"{repo} has no remote to fetch a pull request from. Add one with `git remote add`.")
    return Pull(remotes[0], int(number))


def store_of(repo: Path) -> Path:
    return files.cache_dir() / "pulls" / files.sha256(str(repo))[:32]


def fetch(repo: Path, pull: Pull) -> tuple[str, str]:
    """Its base and its last commit."""
    branch, base_commit = (pull.branch, None) if pull.branch else _base_from_gh(repo, pull)
    with _opened(repo) as store:
        head = _fetch(store, repo, pull, f"refs/pull/{pull.number}/head")
        branch = branch and branch.removeprefix(f"{pull.remote}/")
        target = _fetch(store, repo, pull, f"refs/heads/{branch}" if branch else "HEAD")
        # Once it is merged, its branch holds it whole, and only the commit that GitHub remembers is its base.
        if base_commit and store("cat-file", "-t", base_commit, check=False) == "commit":
            target = base_commit
        note(f"Pull request {pull.number} of {pull.remote} is compared with {branch or 'the default branch'}.")
        return subject.merge_base(store, target, head, f"pull request {pull.number}"), head


def changed_since(repo: Path, pull: Pull, reviewed: str) -> list[str]:
    with _opened(repo) as store:
        head = _fetch(store, repo, pull, f"refs/pull/{pull.number}/head")
    return [] if head == reviewed else [f"pull request {pull.number}"]


def _url(repo: Path, pull: Pull) -> str:
    url = user_git(repo)("remote", "get-url", "--", pull.remote)
    return str(repo / url) if ":" not in url else url


def _base_from_gh(repo: Path, pull: Pull) -> tuple[str | None, str | None]:
    if not shutil.which("gh"):
        return None, None
    without_login = re.sub(r"(?<=://)[^/@]*@", "", _url(repo, pull))
    argv = ["gh", "pr", "view", str(pull.number), "--repo", without_login, "--json", "baseRefName,baseRefOid"]
    try:
        ran = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GH_SECONDS, check=True)
        described = json.loads(ran.stdout)
        return described["baseRefName"], described.get("baseRefOid")
    except subprocess.SubprocessError, ValueError, LookupError, TypeError:
        note("`gh` did not give the pull request's base. If that is not the default branch, name it with --diff.")
        return None, None


@contextmanager
def _opened(repo: Path) -> Iterator[Git]:
    """The store, with the user's own ways of logging in."""
    folder, users = store_of(repo), user_git(repo)
    listed = users.records("config", "-z", "--local", "--includes", "--get-regexp", _LOGIN_SETTINGS, check=False)
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in listed)}
    # If git unpacked what it fetches, it would set the time of each object that the user's repo holds already.
    settings |= {"fetch.unpackLimit": "1", "gc.auto": "0", "maintenance.auto": "false", "fetch.writeCommitGraph": "0"}
    env = {name: value for name, value in os.environ.items() if name.startswith(_LOGIN_VARIABLES)}
    store = Git(folder, env | {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}, settings)
    with files.locked(folder):
        os.utime(folder)
        files.evict(folder.parent, _KEPT_STORES)
        if not (folder / "HEAD").exists():
            _create(store, users)
        yield store


def _create(store: Git, users: Git) -> None:
    """It borrows the user's objects, so that only what is new is fetched, unless their history has gaps."""
    object_format, is_shallow, common = users(
        "rev-parse", "--show-object-format", "--is-shallow-repository", "--git-common-dir"
    ).split("\n", 2)
    objects = (users.folder / common / "objects").resolve()
    if is_shallow == "false" and not any(objects.glob("pack/*.promisor")):
        files.write(store.folder / "objects/info/alternates", os.fsencode(f"{objects}\n"))
    store("init", "--bare", "--template=", f"--object-format={object_format}")


def _fetch(store: Git, repo: Path, pull: Pull, ref: str) -> str:
    own = f"refs/fetched/{files.digest([pull.remote, ref])[:16]}"
    try:
        store("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", _url(repo, pull), f"+{ref}:{own}")
    except GitError as error:
        cause = one_line(error.stderr)
        raise FusionError(f"cannot fetch {ref} from {pull.remote} ({cause}). Check the name and your login.") from error
    return store("rev-parse", own)
