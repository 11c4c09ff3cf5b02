"""`ship` is about the whole change: what nobody saw or ran stands against it, and so does any later change."""

import json
import os
import shutil
import subprocess

import pytest

from tests.reviews import GOOD, answer, break_it, refusal, review
from tests.world import write


def shell(world, script, cwd=None):
    subprocess.run(["sh", "-ec", script], cwd=cwd or world.repo, env=world.env, check=True, capture_output=True)


def receipt(run):
    return json.loads((run / "receipt.json").read_text())


def verify(world, run, code, **options):
    return world.pipe("verify", "--require", "ship", "--run", run, code=code, **options).stdout


def waive(run, *names):
    answer(run, **{name: {"waiver": "Ship it."} for name in names})


def add_submodule(world):
    library = world.top / "library"
    world.git("init", library)
    world.commit({"lib.py": "VERSION = 1\n"}, cwd=library)
    world.git("submodule", "add", library, "lib")
    world.commit({})


@pytest.fixture
def shipped(world):
    break_it(world)
    run = review(world)
    world.pipe("record", "ship")
    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("echo more >> app.py", "app.py"),
        ("echo new > new.py", "new.py"),
        ("rm docs/guide.md", "docs/guide.md"),
        ("chmod +x app.py", "app.py"),
        ("ln -s app.py link", "link"),
        ("echo A=1 > .env", ".env"),
        ("git checkout src/calc.py", "src/calc.py"),
        ("echo more >> app.py; git add app.py; git show HEAD:app.py > app.py", "app.py"),
        ("echo more >> app.py; git commit -m More app.py; git checkout HEAD~ app.py", "app.py"),
        ("git rm --cached app.py", "app.py"),
        ("git init inner; git -C inner commit --allow-empty -m Start", "inner"),
    ],
)
def test_any_later_change_refuses_ship_and_fails_verify(world, shipped, change, path):
    shell(world, change)

    assert f"{path} has changed since it was reviewed" in verify(world, shipped, 1)
    assert f"changed since it was reviewed ({path}" in refusal(world)


def test_committing_the_work_is_no_change_and_the_receipt_names_its_tree(world, shipped):
    shell(world, "touch app.py; echo build > .git/info/exclude; echo x > build; git add -A")
    verify(world, shipped, 0)
    world.git("commit", "-m", "The work")

    verify(world, shipped, 0)
    assert receipt(shipped)["tree"] == world.git("rev-parse", "HEAD^{tree}").strip()


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", ["moved", "clone", "shallow clone", "fresh home"])
def test_verify_gives_the_same_answer_elsewhere(world, shipped, elsewhere):
    repo, run = world.top / "other", shipped
    if elsewhere == "moved":
        world.repo.rename(repo)
        run = repo / "runs" / shipped.name
    elif elsewhere == "fresh home":
        repo = world.repo
        shutil.rmtree(world.home / ".local")
        shutil.rmtree(world.home / ".cache")
    else:
        world.commit({})
        world.git("clone", *(["--depth=1"] if "shallow" in elsewhere else []), world.repo.as_uri(), repo)

    verify(world, run, 0, cwd=repo)
    write(repo / "docs/guide.md", "Another guide.\n")
    assert "docs/guide.md has changed" in verify(world, run, 1, cwd=repo)


def test_a_clone_that_lacks_the_uncommitted_work_is_not_verified(world, shipped):
    world.git("clone", world.repo, world.top / "other")

    assert "src/calc.py has changed" in verify(world, shipped, 1, cwd=world.top / "other")


def test_an_index_that_differs_is_shown_and_named(world):
    break_it(world)
    shell(world, "echo 'only_staged()' >> app.py; git add app.py; git show HEAD:app.py > app.py")
    said = world.pipe("review", "-m", "ann", "-m", "bob").stderr
    kept = json.loads(world.pipe("record", "ship", "--json").stdout)

    assert "reviewers see both versions: app.py" in said
    assert "only_staged()" in world.calls()[0]["prompt"]
    assert kept["review"]["staged"] == ["app.py"]


def test_modes_links_and_submodules_are_shown(world):
    add_submodule(world)
    world.commit({"lib.py": "VERSION = 2\n"}, cwd=world.repo / "lib")
    shell(world, "chmod +x app.py; ln -s ../elsewhere link")
    run = review(world, "--preset", "fast")
    world.pipe("record", "ship")

    prompt = world.calls()[0]["prompt"]
    assert [text for text in ("100755", "../elsewhere", "Subproject commit", "VERSION = 2") if text not in prompt] == []
    assert {"app.py", "link", "lib", "lib/lib.py"} == receipt(run)["review"]["files"].keys()
    write(world.repo / "lib/lib.py", "VERSION = 3\n")
    assert "lib/lib.py has changed" in verify(world, run, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("deploy/secrets.yaml", "run: everything\n"),
        ("legacy.py", "name = 'Jos\xe9'\n".encode("latin-1")),
        ("setup.ps1", "Remove-Item *\n".encode("utf-16")),
        ("no-mark.ps1", "Remove-Item caf\xe9\n".encode("utf-16-le")),
        ("dump.sql", "DROP TABLE t;\n" * 750_000),
    ],
    ids=lambda value: value if len(value) < 20 and isinstance(value, str) else "",
)
def test_text_that_nobody_saw_is_named_and_stands_against_ship_until_waived(world, path, content):
    break_it(world)
    write(world.repo / path, content)
    said = world.pipe("review", "-m", "ann", "-m", "bob", code=None).stderr
    [run] = world.repo.glob("runs/*")

    assert f"until the operator waives them: {path}" in said
    assert f"{path}: added; not shown" in world.calls()[0]["prompt"]
    assert f"nobody saw {path}" in refusal(world)
    waive(run, f"file {path}")
    world.pipe("record", "ship")
    assert list(receipt(run)["review"]["unseen"]) == [path]
    assert receipt(run)["review"]["waivers"] == {f"file {path}": "Ship it."}


def test_a_binary_file_and_installed_packages_are_named_and_need_no_waiver(world):
    break_it(world)
    write(world.repo / "logo.png", b"\x89PNG" + bytes(range(256)))
    write(world.repo / "node_modules/left/index.js", "installed()\n")
    run = review(world)
    world.pipe("record", "ship")

    assert receipt(run)["review"]["not_shown"] == ["logo.png"]
    assert receipt(run)["review"]["left_out"] == {"node_modules/": "dependencies"}
    assert "node_modules/" in world.calls()[0]["prompt"]


def test_a_folder_is_not_left_out_for_its_name_alone(world):
    world.commit({"exp/runs/20240101-120000/config.yaml": "rate: 1\n"})
    write(world.repo / "exp/runs/20240101-120000/config.yaml", "rate: 2\n")
    write(world.repo / "pkg/venv/remove.py", "remove_everything()\n")
    review(world)

    prompt = world.calls()[0]["prompt"]
    assert "config.yaml: modified" in prompt and "remove_everything()" in prompt


def test_a_check_that_never_ran_stands_against_ship_until_waived(world):
    break_it(world, with_tests=True)
    run = review(world)

    assert "the check unit has not run" in refusal(world)
    write(run / "dispositions.yaml", "check unit:\n  waiver: No\n")
    assert "the check unit has not run" in refusal(world)
    waive(run, "check unit")
    world.pipe("record", "ship")
    assert receipt(run)["review"]["checks"] == {"unit": "has not run"}


def test_a_presets_round_that_was_never_played_stands_against_ship_until_waived(world):
    break_it(world)
    run = world.repo / world.pipe("brief", "--diff", "--preset", "high").stdout.strip()
    world.pipe("fan", "ann", "bob", "--role", "review")

    assert "needs its own round, `fan --role adversarial`" in refusal(world)
    waive(run, "preset")
    world.pipe("record", "ship")
    assert receipt(run)["review"]["waivers"] == {"preset": "Ship it."}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [("fan", "ann", "bob", "--task", "Greet"), ("review", "-m", "ann", "-m", "bob")],
    ids=lambda command: command[0],
)
def test_a_repeated_command_never_goes_on_with_an_old_freeze(world, command):
    break_it(world)
    world.script("bob", "sys.exit('It broke.')")
    world.pipe(*command, code=1)
    world.pipe(*command, code=1)
    [first] = world.repo.glob("runs/*")
    assert world.called() == ["ann", "bob", "bob"]
    write(world.repo / "src/calc.py", GOOD + "# later\n")

    assert "Give --run a new folder" in world.pipe(*command, "--run", first, code=2).stderr
    world.pipe(*command, code=1)
    assert (len(os.listdir(world.repo / "runs")), world.called().count("ann")) == (2, 2)
