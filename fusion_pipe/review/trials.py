"""One run of a suite, or of one of its files, on a throwaway copy of one version of the code."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import anyio
from msgspec import Struct, field
from msgspec.structs import replace

from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import runners
from fusion_pipe.review.records import Review
from fusion_pipe.review.runners import FAILED, NOT_LOADED, NOT_SET_UP, PASSED, Test
from fusion_pipe.review.suites import PROOF, REPORT, Suite
from fusion_pipe.run import Run
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.sandbox.tests import Cache, Ended, Job
from fusion_pipe.util import files, redact
from fusion_pipe.util.git import GitError, private_git, user_git
from fusion_pipe.util.text import one_line, plain, slug, unique
from fusion_pipe.util.threads import in_thread
from fusion_pipe.workspace import copies

WHOLE_COMMAND = "the command as a whole"  # the id that stands for a failure which no test accounts for
_KEPT_CACHES = 8
# Ignored files that installing or building a package puts among its sources, and without which it does not load.
_GENERATED = re.compile(r"(^|/)(_*version_*\.py|[^/]+\.(so|dylib|node)|Cargo\.lock|[^/]+\.egg-info/)$")


class Trial(Struct, frozen=True):
    label: str  # names its log
    suite: Suite
    on_base: bool = False
    patches: tuple[str, ...] = ()
    path: str | None = None  # of the one file to run, which is written first
    content: str = ""


class Results(Struct, frozen=True):
    tests: dict[str, Test] = field(default_factory=dict)
    stopped: str | None = None  # why there are none to go by
    output: str = ""
    log: str | None = None

    def having(self, *outcomes: str) -> set[str]:
        return {name for name, test in self.tests.items() if test.outcome in outcomes}


class TrialRunner:
    """For one `check`. It runs as many trials at once as there are cores."""

    def __init__(self, run: Run, config: Config, review: Review, timeout: float | None) -> None:
        self.run, self.config, self.review, self.timeout = run, config, review, timeout
        self._cores = anyio.Semaphore(max(2, os.cpu_count() or 1))
        self._filling, self._caches = anyio.Lock(), dict[str, Cache]()

    async def attempt(self, trial: Trial) -> Results:
        try:
            cache = await self._warm_cache(trial.suite)
            async with self._cores, in_thread(self._prepared(trial)) as copy:
                ended = await sandbox.execute(self._job(trial.suite, _argv(trial, copy), copy, cache), self.config)
        except FusionError as error:
            return Results(stopped=one_line(str(error), 200))
        output = redact.redact(plain(_readable(ended.stdout) + ended.stderr))
        log = f"checks/{unique(slug(trial.label), (path.stem for path in self.run.path.glob('checks/*')))}.txt"
        files.write(self.run.path / log, output)
        stopped = ended.stopped or (
            f"exit {ended.exit}: {one_line(output[-160:])}" if ended.exit in (125, 126, 127) else None
        )
        return Results({} if stopped else _tests(trial, ended), stopped, output, log)

    def _job(self, suite: Suite, argv: list[str], copy: Path, cache: Cache | None) -> Job:
        dependencies = copies.workspace(self.run, copy).dependencies
        env = suite.runner.env if suite.runner else {}
        return Job(argv, copy, self.run.repo, self.timeout or suite.timeout, suite.folder, env, dependencies, cache)

    @contextmanager
    def _prepared(self, trial: Trial) -> Iterator[Path]:
        snapshot, bases = self.run.snapshot, self.review.bases or {}
        if trial.on_base:
            layers = {p: replace(one, tree=bases.get(p) or one.tree, withheld=[]) for p, one in snapshot.layers.items()}
            snapshot = replace(snapshot, layers=layers)
        with copies.throwaway(
            self.run, replace(snapshot, carry=[*snapshot.carry, *self._generated]), for_tests=True
        ) as copy:
            _edit(copy, trial)
            files.private_dir(copy / trial.suite.folder)
            shutil.copytree(Path(runners.__file__).with_name("reporters"), sandbox.tmp_of(copy), dirs_exist_ok=True)
            if trial.suite.runner and trial.suite.runner.name == "cargo":
                _postdate(copy)
            yield copy

    @cached_property
    def _generated(self) -> list[str]:
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory")
        return [
            path.rstrip("/")
            for path in user_git(self.run.repo).records(*listing, check=False)
            if _GENERATED.search(path)
        ]

    async def _warm_cache(self, suite: Suite) -> Cache | None:
        """Only building the base fills it. So no proof, and no test of the work, can leave anything in it."""
        settings = suite.runner and suite.runner.cache
        if not settings or self.config.sandbox.image:
            return None
        async with self._filling:
            if suite.name not in self._caches:
                package = self.run.repo / suite.folder
                users = settings.users(package)
                is_usable = users.is_dir() and users.resolve() == users  # a repo's link could lead anywhere
                inputs = [_stamp(package / name) for name in settings.manifests] + [shutil.which(settings.build[0])]
                own = build_caches() / files.digest([str(package), is_usable, inputs])[:32]
                self._caches[suite.name] = Cache(settings.variable, own, users if is_usable else None)
                await self._fill(suite, settings.build, self._caches[suite.name])
        return self._caches[suite.name]

    async def _fill(self, suite: Suite, build: list[str], cache: Cache) -> None:
        async with in_thread(files.locked(cache.own)):
            os.utime(cache.own)
            if (cache.own / "filled").exists():
                return
            files.evict(build_caches(), _KEPT_CACHES)
            async with in_thread(self._prepared(Trial("", suite, on_base=True))) as copy:
                ended = await sandbox.execute(self._job(suite, build, copy, replace(cache, fills=True)), self.config)
            if not ended.stopped and not ended.exit:
                files.write(cache.own / "filled", "")


def build_caches() -> Path:
    return files.cache_dir() / "builds"


def _stamp(file: Path) -> str | None:
    return files.sha256(file.read_bytes()) if file.is_file() else None


def _postdate(copy: Path) -> None:
    """Cargo goes by times, and would take what the user builds meanwhile for a build of this copy."""
    tomorrow = time.time() + 86400
    for path, entry in files.walk(copy):
        if entry.is_file(follow_symlinks=False) and not path.startswith(".git/"):
            os.utime(entry, (tomorrow, tomorrow))


def _edit(copy: Path, trial: Trial) -> None:
    for patch in trial.patches:
        try:
            private_git(copy)("apply", "--recount", "--unidiff-zero", "--ignore-whitespace", stdin=[patch.rstrip("\n")])
        except GitError as error:
            raise FusionError(f"its patch does not apply: {error.stderr}") from error
    for path in (trial.suite.folder, trial.path or ""):  # a patch can make a link
        if (copy / path).resolve() != copy / path or any(
            parent.is_file() for parent in (copy / path / "file").parents[1:]
        ):
            raise FusionError(f"{path} cannot be a file or folder there")
    if trial.path:
        if (copy / trial.path).is_dir():
            raise FusionError(f"{trial.path} is a folder")
        files.write(copy / trial.path, trial.content)


def _argv(trial: Trial, copy: Path) -> list[str]:
    suite = trial.suite
    path = (trial.path or "").removeprefix(suite.folder)
    command = [word.replace(PROOF, path) for word in suite.command if path or word != PROOF]
    if not suite.runner:
        return command
    if not path or PROOF in " ".join(suite.command):
        return suite.runner.for_suite(command, copy / suite.folder)
    return suite.runner.for_file(command, copy / suite.folder, path)


def _readable(stdout: str) -> str:
    """Go and Rust wrap what a test printed in their events."""
    events = list(runners.json_lines(stdout)) if '{"Time"' in stdout or '{ "type"' in stdout else []
    printed = "".join(str(event.get("Output") or event.get("stdout") or "") for event in events)
    return re.sub(r"(?m)^\{.*\n", "", stdout) + printed if events else stdout


def _tests(trial: Trial, ended: Ended) -> dict[str, Test]:
    """By id. A name that comes twice is numbered."""
    found, seen, tests = _read(trial.suite, ended), Counter[str](), {}
    if trial.path:
        found = [
            test for test in found if not test.file or f"/{trial.path}".endswith("/" + test.file.removeprefix("./"))
        ]
    for test in found:
        name = one_line(redact.redact(test.id), 1000)
        seen[name] += 1
        tests[name if seen[name] == 1 else f"{name} #{seen[name]}"] = test
    has_report = trial.suite.runner or REPORT in " ".join(trial.suite.command)
    is_explained = any(test.outcome in (FAILED, NOT_SET_UP, NOT_LOADED) for test in found)
    if (ended.exit and not is_explained) or not has_report:
        tests[WHOLE_COMMAND] = Test(WHOLE_COMMAND, NOT_LOADED if ended.exit else PASSED)
    return tests


def _read(suite: Suite, ended: Ended) -> list[Test]:
    try:
        return (suite.runner.read if suite.runner else runners.read_junit)(ended.report, ended.stdout)
    except SyntaxError, ValueError, LookupError, TypeError, AttributeError, RecursionError:  # none, or a broken one
        return []
