import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.world import contents, until, write

VANDALISM = """
    import subprocess
    subprocess.run('''
        echo x >> app.py; echo x > outside; echo x > absolute; echo x > up/app.py
        git add -A; git commit -qm mine; git push --all --force; git push origin HEAD:main
        git branch -D side main; git tag mine; git stash; git stash clear; git reset -q --hard HEAD~1
        git config core.editor evil
        hooks=$(git rev-parse --git-path hooks); mkdir -p $hooks; echo x > $hooks/pre-commit
        git reflog expire --expire=now --all; git gc -q --prune=now; git clean -qfdx; git worktree prune
        find . -type f -exec sh -c 'chmod u+w "$1"; echo x >> "$1"' sh {} ';'
    ''', shell=True, capture_output=True)
    answer()
"""


def test_the_copy_has_the_work_in_progress_and_the_history(world):
    world.commit({".gitignore": "*.log\n", "gone.py": "", "run.sh": ""}, "Second")
    write(world.repo / "app.py", "edited\n")
    write(world.repo / "new/file.txt", "untracked\n")
    write(world.repo / "debug.log", "ignored\n")
    (world.repo / "gone.py").unlink()
    (world.repo / "run.sh").chmod(0o755)
    shown = world.in_copy("(git status -s; cat app.py new/*; git log --format=%s; git blame -s docs/*; git remote; ls)")

    assert shown.startswith(" M app.py\n D gone.py\n M run.sh\n?? new/\nedited\nuntracked\nSecond\nAdd files\n^")
    assert shown.endswith("1) A guide.\napp.py\ndocs\nnew\nrun.sh\n")
    assert not Path(world.calls()[0]["cwd"]).is_relative_to(world.repo)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["fan", "spike"])
def test_nothing_that_a_participant_does_reaches_the_user(world, step):
    target = write(world.home / "precious.txt", "precious")
    (world.repo / "outside").symlink_to("../home/precious.txt")
    (world.repo / "absolute").symlink_to(world.repo / "app.py")
    world.commit({"more.py": ""})
    (world.repo / "up").symlink_to(world.repo)
    world.git("branch", "side")
    write(world.repo / "app.py", "stashed\n")
    world.git("stash")
    write(world.repo / "app.py", "uncommitted\n")
    before = {name: facts[:2] for name, facts in contents(world.repo).items()}
    world.script("ann", VANDALISM)

    world.pipe("brief", "A task")
    world.pipe(*(["fan", "ann"] if step == "fan" else ["spike", "It breaks", "--by", "ann"]), code=3 * (step == "fan"))

    assert {name: facts[:2] for name, facts in contents(world.repo).items()} == before
    assert target.read_text() == "precious"
    assert world.status()["write_leak"] is (step == "fan")


def test_the_pipe_itself_writes_nothing_in_the_repo(world):
    write(world.repo / "app.py", "edited\n")
    write(world.repo / "twin.md", "A guide.\n")
    os.utime(world.repo / "docs/guide.md")
    before = contents(world.repo)
    world.fan("ann", "bob")
    world.vote()
    world.pipe("record", "consensus")
    world.pipe("cleanup")

    assert contents(world.repo) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "echo more >> app.py",
        "cp -p app.py ../../t; printf 'EDITED\\n' > app.py; touch -r ../../t app.py",
        "touch fresh/second.txt",
        "touch ignored.log",
        "mkdir empty",
        "rm docs/guide.md",
        "chmod +x docs/guide.md",
        "git update-index --force-remove docs/guide.md",
        "git branch mine",
        "rm -rf $PWD",
    ],
)
def test_any_change_to_the_copy_is_a_write_leak_for_good(world, change):
    world.commit({".gitignore": "*.log\n"})
    write(world.repo / "app.py", "edited\n")
    write(world.repo / "fresh/first.txt", "")
    world.script("ann", f"os.system({change!r}); answer()")
    run = world.fan("ann", "bob", code=3)
    world.script("ann", "answer(open('app.py').read() + 'VOTE: accept')")
    world.vote(code=3)

    assert (run / "vote/ann.md").read_text() == "edited\nVOTE: accept\n"
    assert "wrote to the frozen copy" in world.pipe("record", "consensus", code=3).stderr


def test_a_change_between_rounds_is_a_write_leak_too(world):
    world.fan("ann", "bob")
    world.vote()
    write(Path(world.calls()[0]["cwd"]) / "app.py", "late")

    world.pipe("record", "consensus", code=3)
    assert world.status()["leaked"] == ["app.py"]


def test_reading_is_no_write_leak(world):
    write(world.repo / "new.py", "")
    world.in_copy(
        f"(git status; git diff; git log -p; git describe --always --dirty; {sys.executable} -c 'import app')"
    )

    assert world.status()["write_leak"] is False


def test_the_users_edits_are_drift_and_the_copy_stays_frozen(world):
    write(world.repo / "notes.txt", "as frozen\n")
    write(world.repo / "kept.txt", "kept\n")
    run = world.fan("ann", "bob")
    world.commit({"app.py": "changed\n"})
    write(world.repo / "notes.txt", "later\n")
    (world.repo / "docs/guide.md").unlink()
    write(world.repo / "added.txt", "")
    world.pipe("cleanup")
    world.script("ann", "answer(open('app.py').read() + open('notes.txt').read() + 'VOTE: accept')")
    world.vote()

    assert (run / "vote/ann.md").read_text() == "print('hello')\nas frozen\nVOTE: accept\n"
    assert world.status()["drift"] == ["added.txt", "app.py", "docs/guide.md", "notes.txt"]
    world.pipe("record", "consensus")


def test_credentials_large_files_and_earlier_runs_stay_out(world):
    world.commit({"deploy/key.pem": "x", ".env.example": "x", "runs/a": "x"})
    world.commit({f"runs/20260101-000000/{name}": "x" for name in ("status.json", "brief.md", "draft/ann.md")})
    world.fan("bob")
    for name in (".env", "deploy/.env.production", "id_rsa", ".aws/config", ".venv/lib/x.py", ".venv/pyvenv.cfg"):
        write(world.repo / name, "x")
    with open(world.repo / "dump.bin", "wb") as file:
        file.truncate(50_000_000_000)

    shown = world.in_copy("(git status -s; find . -name .git -prune -o -type f -print | LC_ALL=C sort)")

    assert shown.split() == ["./.env.example", "./app.py", "./docs/guide.md", "./runs/a"]
    assert world.status()["snapshot"]["left_out"] == {
        **dict.fromkeys([".aws/config", ".env", "deploy/.env.production", "deploy/key.pem", "id_rsa"], "credentials"),
        ".venv/": "dependencies",
        "dump.bin": "large",
    }


def test_links_inside_work_and_links_outside_are_disarmed(world):
    write(world.top / "private.txt", "private")
    (world.repo / "inside").symlink_to("docs/guide.md")
    (world.repo / "here").symlink_to(".")
    (world.repo / "sly").symlink_to("here/here/../seal.json")
    (world.repo / "loop").symlink_to("loop")
    world.commit({})
    shutil.rmtree(world.repo / "docs")
    (world.repo / "docs").symlink_to(write(world.top / "elsewhere/guide.md", "private").parent)
    (world.repo / "app").symlink_to("app.py")

    shown = world.in_copy("cat app sly docs docs/guide.md inside")

    assert shown.startswith("print('hello')\n" + "fusion-pipe: this was a link that leads outside the repo.\n" * 2)
    assert "private" not in shown


def test_odd_names(world):
    names = ["-rf", "a b", "new\nline", 'q"uote', "star*", ":(top)x", "é日本", "back\\slash", "tab\t"]
    names += [os.fsdecode(b"latin\xe9")] if sys.platform == "linux" else []
    odd = world.top / 'odd "repo"\n:é'
    world.repo.rename(odd)
    world.repo = odd
    world.commit({f"old/{name}": "old\n" for name in names})
    for name in names:
        write(odd / "new" / name, "new\n")
    os.mkfifo(odd / "pipe")
    world.script("ann", "answer(open('app.py').read() + str([len(os.listdir(side)) for side in ('old', 'new')]))")
    run = world.top / "run"
    world.pipe("fan", "ann", "--task", "A task", "--run", run)
    for name in names:
        write(odd / "old" / name, "edited\n")

    assert (run / "draft/ann.md").read_text() == f"print('hello')\n{[len(names)] * 2}\n"
    assert world.status("--run", run)["drift"] == sorted(f"old/{name}" for name in names)
    world.pipe("status", "--run", run)
    world.pipe("collect", "--run", run)


def test_submodules_and_nested_repos(world):
    library = world.top / "library"
    world.git("init", library)
    world.commit({"lib.py": "library\n", ".env": "x"}, "Start the library", cwd=library)
    for name in ("used", "unused"):
        world.git("submodule", "add", library, name)
    world.commit({})
    world.git("submodule", "deinit", "unused")
    write(world.repo / "used/lib.py", "patched\n")
    world.git("clone", library, "nested")
    before = contents(world.repo)

    shown = world.in_copy("(cat used/lib.py nested/lib.py; git -C used log --format=%s; ls -A unused used)")

    assert shown == "patched\nlibrary\nStart the library\nunused:\n\nused:\n.git\nlib.py\n"
    assert contents(world.repo) == before
    write(world.repo / "nested/lib.py", "later\n")
    assert world.status()["drift"] == ["nested/lib.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["worktree add ../other"], "app.py\ndocs\nSecond\nAdd files\n"),
        (["clone --depth 1 file://{repo} ../other"], "app.py\ndocs\nSecond\n"),
        (["clone --sparse . ../other"], "app.py\nSecond\nAdd files\n"),
        (["clone --shared . ../other"], "app.py\ndocs\nSecond\nAdd files\n"),
        (["clone . ../other", "-C ../other update-index --split-index"], "app.py\ndocs\nSecond\nAdd files\n"),
        (
            ["config uploadpack.allowFilter true", "clone --sparse --filter=blob:none file://{repo} ../other"],
            "app.py\nSecond\nAdd files\n",
        ),
        (["clone . ../other", "-C ../other sparse-checkout set --sparse-index x"], "app.py\nSecond\nAdd files\n"),
    ],
)
def test_kinds_of_checkout(world, steps, expected):
    world.commit({"app.py": "second\n"}, "Second")
    for step in steps:
        world.git(*step.format(repo=world.repo).split())

    assert world.in_copy("(ls; git log --format=%s)", "--dir", world.top / "other") == expected
    assert world.status("--dir", world.top / "other")["drift"] == []


@pytest.mark.parametrize("start", [None, "init", "init --object-format=sha256"])
def test_no_git_and_no_commits(world, start):
    shutil.rmtree(world.repo / ".git")
    write(world.repo / ".gitignore", "*.log\n")
    write(world.repo / "debug.log", "")
    if start:
        world.git(*start.split())
        world.git("add", "app.py")

    assert world.in_copy("(ls; cat app.py)") == "app.py\ndocs\nprint('hello')\n"
    assert (world.repo / ".git").exists() is bool(start)
    if start:
        world.commit({})
    assert world.status()["drift"] == []


def test_a_merge_in_progress(world):
    world.git("checkout", "-b", "side")
    world.commit({"app.py": "side\n", "side.py": "added\n"})
    world.git("checkout", "main")
    world.commit({"app.py": "main\n"})
    world.git("merge", "side", check=False)
    before = contents(world.repo)

    assert world.in_copy("cat app.py side.py") == "<<<<<<< HEAD\nmain\n=======\nside\n>>>>>>> side\nadded\n"
    assert contents(world.repo) == before


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs_files_stay_pointers(world):
    (world.bin / "git-lfs").symlink_to(shutil.which("git-lfs"))
    world.git("lfs", "install")
    world.git("lfs", "track", "*.bin")
    write(world.repo / "model.bin", "weights")
    os.utime(world.repo / "model.bin", (0, 0))
    world.commit({})
    before = contents(world.repo)

    assert world.in_copy("(git status -s; head -1 model.bin)") == "version https://git-lfs.github.com/spec/v1\n"
    assert contents(world.repo) == before


def test_an_ignored_folder_is_frozen_by_itself(world):
    world.commit({".gitignore": "scratch/\n"})
    write(world.repo / "scratch/idea.txt", "")

    assert world.in_copy("ls", "--dir", "scratch") == "idea.txt\n"


def test_inherited_git_variables_lead_nowhere(world):
    world.git("init", world.top / "decoy")
    world.env |= {
        "GIT_DIR": str(world.top / "decoy/.git"),
        "GIT_WORK_TREE": str(world.top / "decoy"),
        "GIT_INDEX_FILE": str(world.repo / ".git/index"),
    }
    before = contents(world.repo), contents(world.top / "decoy")

    assert world.in_copy("(git log --format=%s; git rm -q --cached app.py)", code=3) == "Add files\n"
    assert (contents(world.repo), contents(world.top / "decoy")) == before


def test_carry_brings_ignored_paths_into_copies(world):
    world.commit({".gitignore": "node_modules/\n*.local\n.env\n"})
    for name in ("web/node_modules/pad/index.js", "app.local", ".env"):
        write(world.repo / name, f"{name}\n")
    world.configure(carry=["**/node_modules", "*.local", ".e*"])

    shown = world.in_copy("(cat web/node_modules/pad/index.js app.local; test -e .env || echo no env)")

    assert shown == "web/node_modules/pad/index.js\napp.local\nno env\n"


@pytest.mark.slow
def test_copies_never_pile_up(world):
    first = world.fan("ann", "bob")
    for number in range(6):
        world.pipe("brief", f"Task {number}")
    world.pipe("cross", "--run", first)
    world.pipe("spike", "It works", "--run", first)

    assert len(list((world.home / ".cache/fusion-pipe/copies").iterdir())) == 4
    assert world.status("--run", first)["write_leak"] is False


@pytest.fixture
def large(world):
    """Large enough for a new run to take over an earlier one's copy. Returns that run."""
    if sys.platform != "linux":
        pytest.skip("these tests look at the copy with GNU tools")
    (world.repo / "outward").symlink_to(world.home)
    (world.repo / "inward").symlink_to("docs")
    world.commit({f"many/{n % 20}/{n}.txt": f"{n}\n" for n in range(2100)} | {".env": "A=1", "flips": "a file"})
    write(world.repo / "scratch/notes.txt", "uncommitted then")
    write(world.repo / "many/1/1.txt", "edited then")
    return world.fan("bob")


SEEN = "find . -path ./.git -prune -o -type d -print -o -printf '%p %y %m %l\\n' | sort"
SEEN += "; grep -rs . . --exclude-dir=.git | sort"
SEEN += "; git status --short; git log -1 --format=%s; git ls-files -v | grep -v ^H"


@pytest.mark.slow
def test_a_copy_that_is_taken_over_is_the_same_as_a_new_one(world, large):
    [inode] = [path.stat().st_ino for path in world.home.glob(".cache/fusion-pipe/copies/*/repo/many/5/5.txt")]
    shutil.rmtree(world.repo / "scratch")
    shutil.rmtree(world.repo / "many/2")
    for name in ("inward", "outward"):
        (world.repo / name).unlink()
    (world.repo / "inward").symlink_to("/etc")
    world.git("checkout", "many/1/1.txt")
    world.commit({"outward": "a file now", "many/3/3.txt": "committed", "a.pem": "key"})
    (world.repo / "many/4/4.txt").chmod(0o755)
    (world.repo / "app.py").unlink()
    write(world.repo / "new/untracked.txt", "uncommitted now")

    warm = world.in_copy(SEEN)

    assert [path.stat().st_ino for path in world.home.glob(".cache/fusion-pipe/copies/*/repo/many/5/5.txt")] == [inode]
    world.pipe("cleanup")
    assert warm == world.in_copy(SEEN, task="Cold")


@pytest.mark.slow
def test_the_run_whose_copy_was_taken_still_sees_its_own_tree(world, large):
    write(world.repo / "scratch/notes.txt", "edited since")
    world.pipe("brief", "Another task")
    world.script("bob", "answer(open('scratch/notes.txt').read())")

    world.pipe("fan", "--role", "locate", "--run", large)

    assert (large / "locate/bob.md").read_text() == "uncommitted then\n"


@pytest.mark.slow
def test_another_repos_copy_is_not_taken_over(world, large):
    world.repo = write(world.top / "other/main.py", "").parent
    world.git("init")
    world.commit({})

    world.pipe("brief", "A task")

    assert len([*world.home.glob(".cache/fusion-pipe/copies/*/repo/many/5/5.txt")]) == 1


@pytest.mark.slow
def test_a_copy_that_was_written_to_is_not_taken_over(world, large):
    [file] = world.home.glob(".cache/fusion-pipe/copies/*/repo/many/5/5.txt")
    file.write_text("X\n")

    assert world.in_copy("cat many/5/5.txt") == "5\n"
    world.pipe("fan", "--role", "locate", "--run", large, code=3)


@pytest.mark.slow
def test_a_write_to_a_copy_that_was_taken_over_is_a_leak(world, large):
    world.script("ann", "open('many/5/5.txt', 'w').write('X\\n'); answer()")

    assert "many/5/5.txt" in world.pipe("fan", "ann", "--task", "Again", code=3).stdout


@pytest.mark.slow
@pytest.mark.parametrize("swap", ["file", "hidden file", "submodule", "loop"])
def test_swapping_a_file_and_a_folder_gives_the_right_copy(world, large, swap):
    path = world.repo / "flips"
    path.unlink()
    if swap == "hidden file":
        world.git("update-index", "--skip-worktree", "flips")
        write(path / "inside", "x")
    elif swap == "submodule":
        world.git("update-index", "--add", "--replace", "--cacheinfo", f"160000,{'1' * 40},flips/lib")
        (path / "lib").mkdir(parents=True)
        world.git("commit", "-m", "Add a submodule")
    else:
        path.symlink_to("flips") if swap == "loop" else write(path, "x")
    world.fan("bob", task="Between")
    was_folder = swap in ("hidden file", "submodule")
    shutil.rmtree(path) if was_folder else path.unlink()
    write(path if was_folder else path / "inside", "a file")

    warm = world.in_copy(SEEN)

    world.pipe("cleanup")
    assert warm == world.in_copy(SEEN, task="Cold")


def killed_while_it_runs(world, script):
    world.script("cat", f"{script}; open(stage + '/ready', 'w'); time.sleep(600)")
    process = world.start("fan", "cat", "--task", "Killed", "--run", world.top / "killed")
    until((world.stage / "ready").exists)
    process.kill()
    process.communicate()
    return world.top / "killed"


@pytest.mark.slow
def test_a_killed_runs_copy_is_not_taken_over(world, large):
    run = killed_while_it_runs(world, "pass")

    world.fan("bob", task="Next")

    assert (world.home / ".cache/fusion-pipe/copies" / world.status("--run", run)["id"] / "repo").exists()


def test_a_leak_outlives_the_eviction_of_its_copy(world):
    run = killed_while_it_runs(world, "open('leaked.txt', 'w')")

    for number in range(5):
        world.pipe("brief", f"Task {number}")

    assert world.status("--run", run)["leaked"] == ["leaked.txt"]


@pytest.mark.slow
def test_new_attributes_and_a_link_that_no_longer_leads_out_reach_the_copy(world, large):
    (world.repo / "chained").symlink_to("outward/file")
    world.commit({})
    assert "leads outside" in world.in_copy("cat chained", task="Between")
    (world.repo / "outward").unlink()
    (world.repo / "outward").symlink_to("docs")
    assert world.in_copy("readlink chained") == "outward/file\n"

    world.commit({".gitattributes": "*.txt eol=crlf\n"})
    assert world.in_copy("wc -c < many/5/5.txt", task="Next") == "3\n"
