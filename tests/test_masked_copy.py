"""What a participant can reach in its copy, through files and through git."""

from fusion_pipe.util.redact import MARK
from tests.credentials import BODY, KEY, PEM
from tests.world import write

EVERY_OBJECT = "git --no-replace-objects cat-file --batch-all-objects --batch"


def reachable(world, shell=""):
    """Written outside the answer, in which the pipe would mask a known secret again."""
    world.in_copy(f"({shell or ':'}; grep -rah '' . --exclude-dir=.git; {EVERY_OBJECT}) > {world.stage}/seen")
    return (world.stage / "seen").read_text(errors="replace")


def test_keys_are_masked_in_files_and_in_history_and_all_else_stays(world):
    world.commit({"old.py": f"OLD = '{KEY}'\n", ".env": "PLAIN=only-in-env\n"}, f"Add {KEY}")
    world.git("rm", "old.py", ".env")
    world.commit({"settings.py": f"name = 'Jos\xe9'\r\napi_key = '{BODY}'\r\n".encode("latin-1")})
    write(world.repo / "new.txt", f"before\n{PEM}\nafter\n")
    seen = reachable(world, f"git status -s; git log -p --format='%H %s'; cp settings.py {world.stage}")

    assert BODY not in seen and "only-in-env" not in seen
    assert seen.startswith(f"?? new.txt\n{world.git('rev-parse', 'HEAD').strip()} Add files")
    assert f"Add {MARK}" in seen and f"-OLD = '{MARK}'" in seen
    assert (world.stage / "settings.py").read_bytes() == f"name = 'Jos\xe9'\r\napi_key = '{MARK}'\r\n".encode("latin-1")
    assert "stands for a credential" in world.calls()[0]["prompt"]
    assert KEY in world.git("log")


def test_a_key_in_a_utf16_file_is_masked(world):
    world.commit({"old.ps1": f"$a = '{KEY}'\r\n".encode("utf-16")})
    write(world.repo / "new.ps1", f"\ufeff$b = '{KEY}' # caf\xe9\r\n".encode("utf-16-be"))

    assert BODY not in reachable(world, f"cp new.ps1 {world.stage}").replace("\0", "")
    assert (world.stage / "new.ps1").read_bytes() == f"\ufeff$b = '{MARK}' # caf\xe9\r\n".encode("utf-16-be")


def test_git_reaches_no_stash_other_branch_or_dangling_object_even_after_a_run_there(world):
    world.git("checkout", "-b", "side")
    world.commit({"side.txt": "hidden on a branch\n"})
    world.git("tag", "-a", "v1", "-m", "hidden in a tag")
    assert "hidden on a branch" in reachable(world)
    world.git("checkout", "main")
    world.commit({"amended.txt": "hidden by a reset\n"})
    world.git("reset", "--hard", "HEAD~")
    write(world.repo / "app.py", "hidden in the stash\n")
    world.git("stash")
    world.git("notes", "add", "-m", "hidden in a note")
    world.git("gc")
    world.git("hash-object", "-w", write(world.top / "loose", "hidden and dangling\n"))
    seen = reachable(world, "git log --all -p; git stash list; cat .git/objects/info/alternates")

    assert "print('hello')" in seen
    assert "hidden" not in seen and str(world.repo) not in seen


def test_a_later_commit_is_scanned_though_the_history_before_it_is_cached(world):
    world.commit({"first.py": f"A = '{KEY}'\n"})
    world.fan("ann")
    world.commit({"second.py": f"B = '{KEY[:-1]}B'\n"})
    seen = reachable(world)

    assert BODY[:-1] not in seen
    assert f"A = '{MARK}'" in seen and f"B = '{MARK}'" in seen


def test_a_submodules_files_and_history_are_masked(world):
    world.git("init", "inner")
    world.commit({"settings.py": f"A = '{KEY}'\n"}, cwd=world.repo / "inner")
    seen = reachable(world, f"(cd inner; {EVERY_OBJECT})")

    assert BODY not in seen and f"A = '{MARK}'" in seen


def test_what_a_model_writes_loses_only_the_secrets_that_the_pipe_knows(world):
    world.env["SORT_KEY"] = "created_at"
    world.commit({"settings.py": f"api_key = '{BODY}'\n"})
    own = f"ORDER BY created_at\npassword: {BODY[::-1]}\npostgres://app:app@db/app\n"
    world.script("ann", f"answer({own + BODY!r})")

    assert (world.fan("ann") / "draft/ann.md").read_text() == f"{own}{MARK}\n"
