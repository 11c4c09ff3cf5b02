"""The commits to review, as cases.json lists them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from fusion_pipe.errors import FusionError
from fusion_pipe.util import files

MINED = Path(__file__).with_name("cases.json")


class Fix(Struct, frozen=True):
    commit: str
    days_later: int
    test_file: str
    tests: list[str]  # ids that pass on the regression's parent and on the fix, and fail on it and on the fix's parent
    is_backported: bool  # only the fix's own edits to the test file were run, since the whole file needs newer code


class Case(Struct, frozen=True, omit_defaults=True):
    url: str
    installed_at: str  # the commit whose dependencies were installed
    commit: str
    runner: str
    lines: int  # of code other than tests, added and removed
    fix: Fix | None = None  # a control has none
    half: str = ""

    @property
    def repo(self) -> str:
        return self.url.rstrip("/").rpartition("/")[2].removesuffix(".git")

    @property
    def id(self) -> str:
        """Reviewers may see it in a path, so it says nothing of the case."""
        return files.sha256(self.commit)[:8]


def load(path: Path) -> list[Case]:
    try:
        return msgspec.json.decode(files.decode(files.read_input(path), path), type=list[Case])
    except msgspec.DecodeError as error:
        raise FusionError(f"{path} is no list of cases ({error}). Name a file that `mine` wrote.") from error
