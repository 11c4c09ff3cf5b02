"""The real test runners, found with no configuration."""

import json

import pytest

from fusion_pipe.review import suites
from fusion_pipe.review.runners import Project
from tests.projects import PROJECTS, by_hand, crate, edit, package, set_up
from tests.reviews import findings, finds, needs_sandbox, review
from tests.world import contents, write

slow = pytest.mark.slow


def evidence(run):
    return [(seen["check"], seen["result"]) for finding in findings(run) for seen in finding["evidence"]]


def logs(run):
    return "\n".join(f"{log.name}:\n{log.read_text()[-1500:]}" for log in run.glob("checks/*"))


@slow
@needs_sandbox
@pytest.mark.parametrize("runner", PROJECTS)
def test_a_regression_confirms_and_a_proof_that_passes_or_cannot_load_does_not(world, go_cache, runner):
    project = PROJECTS[runner]
    set_up(world, [project], go_cache)
    true = project.test("top")
    proofs = {"top": true, "fine": project.test("fine", 30, 9), "unloadable": true + ")"}
    finds(world, "ann", *(project.finding(name, content) for name, content in proofs.items()))
    assert f"`{runner}`" in world.pipe("doctor", code=None).stdout
    assert f"Tests: `{runner}`" in world.pipe("brief", "--diff").stderr
    run = review(world, by=["ann"])
    before = contents(world.repo, without=["runs", "node_modules"])

    shown = world.pipe("check", code=1).stdout

    assert evidence(run) == [(runner, result) for result in ("confirmed", "not reproduced", "inconclusive")], logs(run)
    assert f"check {runner}: fails on the base too" in shown, logs(run)
    assert "old" not in (run / "checks/F1.1.head.txt").read_text().replace("older", "")
    assert contents(world.repo, without=["runs", "node_modules"]) == before


@slow
@needs_sandbox
@pytest.mark.parametrize("runner", PROJECTS)
@pytest.mark.parametrize("top", ["3", ")"], ids=["a test", "the build"])
def test_an_old_failure_hides_nothing_that_the_work_broke(world, go_cache, runner, top):
    project = PROJECTS[runner]
    set_up(world, [project], go_cache, {project.path("z"): project.test("last")})
    edit(world, project.code(top))
    run = review(world, by=["ann"])

    assert f"check {runner}: failed (the work broke" in world.pipe("check", code=1).stdout, logs(run)
    broken = json.loads((run / "status.json").read_text())["checks"][runner]["broken"]
    assert any("last" in name for name in broken)
    assert top == ")" or not any("old" in name for name in broken)
    assert findings(run)[0]["confirmed"] == (top == "3")


@slow
@needs_sandbox
def test_in_a_monorepo_each_proof_goes_to_the_runner_of_its_own_language_and_package(world, go_cache):
    folders = {"pytest": "py/", "jest": "packages/a/", "mocha": "packages/b/", "go": "svc/", "cargo": "rs/calc/"}
    projects = [PROJECTS[runner]._replace(folder=folder) for runner, folder in folders.items()]
    workspaces = {
        "package.json": package("npm test --workspaces", workspaces=["packages/*"], devDependencies={"jest": "*"}),
        "go.work": "go 1.19\n\nuse ./svc\n",
        "rs/Cargo.toml": '[workspace]\nmembers = ["calc", "other"]\n',
        "rs/other/Cargo.toml": crate("other"),
        "rs/other/src/lib.rs": "",
    }
    set_up(world, projects, go_cache, workspaces)
    run = review(world, by=["ann"])

    shown = world.pipe("check", code=1).stdout

    names = ["pytest:py", "jest:packages/a", "mocha:packages/b", "go:svc", "cargo:rs"]
    assert sorted(evidence(run)) == sorted((name, "confirmed") for name in names), logs(run)
    assert [name for name in names if f"check {name}: fails on the base too" not in shown] == []


@slow
@needs_sandbox
def test_a_member_of_a_workspace_is_tested_against_the_copy_of_its_sibling(world, go_cache):
    library = PROJECTS["mocha"]._replace(folder="packages/calc/")
    app = {
        "package.json": json.dumps({"workspaces": ["packages/*"]}),
        "packages/app/package.json": package("mocha -u tdd", name="app"),
        "packages/app/test/top.js": library.test("top").replace("..", "@own/calc"),
    }
    set_up(world, [library], go_cache, app)
    (world.repo / "node_modules/@own").mkdir()
    (world.repo / "node_modules/@own/calc").symlink_to("../../packages/calc")
    review(world, by=["ann"])

    assert "failed (the work broke packages/app/test/top.js::top" in world.pipe("check", code=1).stdout


@slow
@needs_sandbox
@pytest.mark.parametrize(
    ("runner", "files", "edited"),
    [
        (
            "mocha",
            {"test/res.z.js": "test('last', () => {});"},
            {"test/res.m.js": "test('exits', () => process.exit(0));"},
        ),
        (
            "go",
            {
                "sub/a.go": "package calc\n",
                "sub/a_test.go": 'package calc\nimport "testing"\nfunc TestA(*testing.T) {}',
            },
            {"sub/a.go": "package calc\n)"},
        ),
    ],
    ids=["an early exit", "one package of two"],
)
def test_tests_that_never_got_to_run_are_not_taken_for_removed_ones(world, go_cache, runner, files, edited):
    set_up(world, [PROJECTS[runner]], go_cache, files)
    edit(world, edited)
    review(world, by=["ann"])

    assert f"check {runner}: failed (the work broke" in world.pipe("check", runner, code=1).stdout


# Each finds the cache by the variable that its runner is given, and writes a file into it.
WRITES_TO_THE_CACHE = {
    "go": 'package calc\nimport ("os"; "testing")\nfunc TestIt(t *testing.T) {\n'
    'path := os.Getenv("GOCACHE") + "/left-behind"\n'
    "if _, err := os.Stat(path); err == nil || os.WriteFile(path, nil, 0o600) != nil { t.Fail() }\n}\n",
    "cargo": '#[test]\nfn it() {\nlet path = std::env::var("CARGO_TARGET_DIR").unwrap() + "/left-behind";\n'
    'assert!(std::fs::metadata(&path).is_err());\nstd::fs::write(path, "").unwrap();\n}\n',
}


@slow
@needs_sandbox
@pytest.mark.parametrize(("runner", "has_overlays"), [("go", True), ("cargo", True), ("cargo", False)])
def test_what_a_proof_writes_to_a_build_cache_reaches_neither_the_user_nor_a_later_run(
    world, go_cache, runner, has_overlays
):
    project = PROJECTS[runner]
    set_up(world, [project], go_cache)
    if not has_overlays:
        real = by_hand(world, "sh", "-c", "command -v bwrap").stdout.strip()
        world.program("bwrap", f'case "$*" in *--overlay-src*) exit 1;; esac; exec {real} "$@"')
    finds(world, "ann", project.finding("writes", WRITES_TO_THE_CACHE[runner]))

    for _ in range(2):
        run = review(world, by=["ann"])
        world.pipe("check", "F1")
        assert evidence(run) == [(runner, "not reproduced")], logs(run)

    assert len([*world.home.glob(".cache/*/builds/*/filled")]) == 1
    assert [*world.top.rglob("left-behind"), *go_cache.glob("left-behind")] == []


def test_brief_and_doctor_say_what_is_missing_and_the_suite_is_not_taken_to_pass(world):
    set_up(world, [PROJECTS["vitest"]])
    missing = "vitest is not in node_modules"

    assert missing in world.pipe("doctor", code=None).stdout
    assert missing in world.pipe("brief", "--diff").stderr
    assert "check vitest: could not run" in world.pipe("check", code=1).stdout


@needs_sandbox
def test_the_users_own_file_can_set_the_checks_of_one_repo(world):
    set_up(world, [PROJECTS["vitest"]])
    world.configure(repos={str(world.repo): {"checks": {"mine": ["true"]}}, "/other": {"checks": {"no": ["false"]}}})
    world.pipe("brief", "--diff")

    assert "check mine: passed" in world.pipe("check").stdout


def detect(top, files):
    for name, content in files.items():
        write(top / name, content)
    return suites.detected(Project(top, list(files), top, []))


@pytest.mark.parametrize(
    ("script", "start"),
    [
        ("eslint . && vitest run --coverage --typecheck", "vitest run test/a.js --watch=false"),
        ("vitest --bail 2 --reporter dot --mode test", "vitest --mode test test/a.js --watch=false"),
        ("jest --coverageDirectory out -w 2 --bail 3", "jest --coverageDirectory out -w 2 --runTestsByPath test/a.js"),
        ("cross-env TZ=UTC nyc mocha --ui tdd -R test test/", "env TZ=UTC mocha --ui tdd test/a.js"),
        ("mocha --require test/setup.js 'test/**/*.js'", "mocha --require test/setup.js test/a.js"),
    ],
)
def test_a_packages_script_keeps_the_options_that_its_tests_need(tmp_path, script, start):
    manifest = "\ufeff" + package(script).replace(", ", ",\r\n")
    [suite] = detect(tmp_path, {"package.json": manifest, "test/setup.js": ""})

    assert " ".join(suite.runner.for_file(suite.command, tmp_path, "test/a.js")).startswith(start)


@pytest.mark.parametrize("manifest", ["", "[]", '{"scripts": 1}', '{"scripts": {"test": "jest \'"}}', "[" * 9999])
def test_a_broken_manifest_shows_no_suite(tmp_path, manifest):
    assert detect(tmp_path, {"package.json": manifest}) == []


def test_a_workspaces_root_is_no_suite_just_because_it_holds_the_runner(tmp_path):
    root = {"package.json": '{"devDependencies": {"vitest": "*"}}', "pnpm-workspace.yaml": "packages: [a]"}

    assert [suite.name for suite in detect(tmp_path, root | {"a/package.json": package("vitest")})] == ["vitest:a"]
