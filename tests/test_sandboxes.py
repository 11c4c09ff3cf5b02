"""The canary, Seatbelt through a stand-in, and containers in a real Podman."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from fusion_pipe import sandbox
from fusion_pipe.sandbox import Mount, Policy
from tests.projects import NODE_MODULES, PROJECTS, by_hand, require, set_up
from tests.reviews import findings, finds, needs_sandbox, review
from tests.world import ROOT, contents, write

slow = pytest.mark.slow
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
SEATBELT = f'exec {os.path.realpath(sys.executable)} -I -S {ROOT}/tests/seatbelt.py "$@"'
SKIP_OPTIONS = 'while [ "$1" != -- ]; do shift; done; shift; '
LOOSE = (
    SKIP_OPTIONS + 'chmod %s "$6"; exec {bwrap} --unshare-user --cap-drop ALL --bind / / "$@"'
)  # $6 is the canary's file


@pytest.mark.slow
@on_linux
@needs_sandbox
@pytest.mark.parametrize("program", ["bwrap", "sandbox-exec"])
@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [
        (SKIP_OPTIONS + 'exec "$@"', "it lets a program read the home folder"),
        (LOOSE % "200", "it lets a program write outside"),
        (LOOSE % "000", "it lets a program use the network"),
        ("exit 0", "failed"),
    ],
    ids=["reads", "writes", "connects", "runs nothing"],
)
def test_a_sandbox_that_does_not_confine_runs_nothing(world, program, stand_in, cause):
    world.program(program, stand_in.format(bwrap=shutil.which("bwrap")))
    set_up(world, [PROJECTS["unittest"]])
    run = review(world, by=["ann"])
    world.pipe("trust")

    shown = world.pipe("check", code=1).stdout

    assert len(re.findall(f"could not run.*there is no sandbox.*{cause}", shown)) == 2, shown
    assert not (run / "checks").exists()


def sandboxed(mounts, script):
    return subprocess.run([*sandbox.command(Policy(mounts, "/")), "sh", "-c", script], capture_output=True, text=True)


@on_linux
@needs_sandbox
def test_a_rule_for_a_link_in_a_shown_folder_holds_for_its_target(world):
    shown, real = world.top / "shown", write(world.top / "real/file", "read\n").parent
    write(shown / "private/file", "hidden\n")
    (shown / "alias").symlink_to(real)
    (shown / "secret").symlink_to("private")
    rules = [Mount(shown, "read"), Mount(shown / "alias", "read"), Mount(shown / "secret", "hide")]

    ran = sandboxed([*rules, *sandbox.mounts("read", sandbox.tools([], [world.top]))], f"cat {shown}/*/file")

    assert ran.stdout == "read\n", ran.stderr


@on_linux
@needs_sandbox
def test_a_program_runs_through_a_version_managers_alias(world):
    release, alias, venv = (world.top / name for name in ("releases/1.2.3", "aliases/1.2", "venv"))
    write(release / "bin/tool", "#!/bin/sh\necho ran\n").chmod(0o755)
    for folder in (release / "lib", alias.parent, venv / "bin", venv / "lib"):
        folder.mkdir(parents=True)
    alias.symlink_to(release)
    (tool := venv / "bin/tool").symlink_to(alias / "bin/tool")

    ran = sandboxed(sandbox.mounts("read", sandbox.tools([str(tool)])), str(tool))

    assert ran.stdout == "ran\n", ran.stderr


@on_linux
def test_where_everything_is_installed_no_test_is_skipped_for_want_of_a_sandbox():
    require(not sandbox.problem(), f"a sandbox ({sandbox.problem()})")


@on_linux
@needs_sandbox
def test_seatbelts_rule_for_an_inner_path_takes_back_what_the_outer_one_gave(world, monkeypatch):
    world.program("sandbox-exec", SEATBELT)
    monkeypatch.setenv("PATH", world.env["PATH"])
    odd = world.top / 'a") (allow default) ("'
    kept, hidden = write(odd / "in/kept/file", "kept\n"), write(odd / "hidden/file", "hidden\n")
    (link := world.top / "link").symlink_to(kept.parent)
    mounts = [Mount(link, "read"), Mount(hidden.parent, "hide"), Mount(odd, "write")]
    argv = sandbox.command(Policy([*mounts, *sandbox.mounts("read", sandbox.tools([], [world.top]))]))

    script = 'echo new > "$1"; echo new > "$2"; cat "$1" "$2" "$3"'
    ran = subprocess.run([*argv, "sh", "-c", script, "sh", odd / "new", kept, hidden], capture_output=True, text=True)

    assert ran.stdout == "new\nkept\n", ran.stderr
    assert "allow default" not in argv[-2]
    assert [word.partition("=")[2] for word in argv if re.match(r"F\d+=", word)] == [str(odd), str(odd / "in")]


@slow
@on_linux
@needs_sandbox
@pytest.mark.parametrize("runner", ["pytest", "vitest", "cargo"])
def test_proofs_hold_in_a_copy_at_another_path_as_under_seatbelt(world, go_cache, runner):
    set_up(world, [PROJECTS[runner]], go_cache)
    world.program("sandbox-exec", SEATBELT)
    run = review(world, by=["ann"])
    before = contents(world.repo)

    shown = world.pipe("check", code=1).stdout

    assert "F1: confirmed" in shown
    assert f"check {runner}: fails on the base too" in shown
    assert json.loads((run / "status.json").read_text())["checks"][runner]["sandbox"] == "seatbelt"
    assert contents(world.repo) == before


# These suit a machine that is itself a container. The image is kept in the test's own folder.
PODMAN = """[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


def root_folder(top):
    """This machine's shell and node, with Mocha, and a package where the repo will be."""
    for program in map(shutil.which, ("sh", "node")):
        libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))
        builtins = [path for path in ("/usr/share/nodejs",) if os.path.isdir(path)]  # Debian's node needs them
        (top / "bin").mkdir(parents=True, exist_ok=True)
        shutil.copy(program, top / "bin")
        subprocess.run(["cp", "-RL", "--parents", *libraries, *builtins, "/usr/bin/env", top], check=False)
    subprocess.run(["cp", "-RP", NODE_MODULES, top], check=True)
    write(top / "repo/node_modules/installed/index.js", "")
    return top


@pytest.fixture
def podman(world):
    require(shutil.which("podman") and shutil.which("node") and NODE_MODULES.is_dir(), "podman, node or Mocha")
    if os.getuid() or "4294967295" not in open("/proc/self/uid_map").read():  # noqa: SIM115
        pytest.skip("this set-up of Podman needs the machine's real root")
    storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{world.top}/images"\nrunroot = "{world.top}/r"\n'
    world.env["CONTAINERS_CONF"] = str(write(world.top / "containers.conf", PODMAN))
    world.env["CONTAINERS_STORAGE_CONF"] = str(write(world.top / "storage.conf", storage))
    world.env["PATH"] += ":/usr/sbin"
    limits = "--ulimit=nofile=1024:1024 --ulimit=nproc=4096:4096"  # Podman's defaults are above the machine's
    world.program(
        "podman", f'[ "$1" != run ] || {{ shift; set -- run {limits} "$@"; }}; exec {shutil.which("podman")} "$@"'
    )
    world.program("docker", "exit 1")  # a client with no engine
    subprocess.run(["tar", "-cf", world.top / "image.tar", "-C", root_folder(world.top / "root"), "."], check=True)
    shutil.rmtree(world.top / "root")
    changes = ['--change=ENTRYPOINT ["/absent"]', "--change=USER 1234", "--change=ENV PATH=/bin"]
    imported = by_hand(world, "podman", "import", *changes, world.top / "image.tar")
    assert imported.returncode == 0, imported.stderr
    world.configure(sandbox={"image": imported.stdout.split()[-1]})
    yield lambda *args: by_hand(world, "podman", *args).stdout
    by_hand(world, "podman", "rm", "--all", "--force")
    by_hand(world, "podman", "rmi", "--all")


CONFINED = """const fs = require('fs'), assert = require('assert');
test('confined', () => {
  assert(!fs.existsSync(%r));
  assert.throws(() => fs.writeFileSync('/bin/new', ''));
  assert.deepEqual(Object.keys(require('os').networkInterfaces()), ['lo']);
  assert(!JSON.stringify(process.env).includes('private'));
  fs.writeFileSync('made', '');
  require('installed');
});
"""


@slow
@on_linux
def test_an_image_with_an_entrypoint_a_user_and_the_dependencies_runs_checks_and_proofs(world, podman):
    project = PROJECTS["mocha"]
    set_up(world, [project])
    write(world.repo / "node_modules/.bin/mocha", "#!/bin/sh\nexit 1\n").chmod(0o755)
    world.env |= {"HTTPS_PROXY": f"http://me:private@{world.env['OLLAMA_HOST']}", "LAB_TOKEN": "private"}
    proofs = {"top": project.test("top"), "confined": CONFINED % str(world.home), "endless": "for (;;);"}
    finds(world, "ann", *(project.finding(name, content) for name, content in proofs.items()))
    run = review(world, by=["ann"])

    shown = world.pipe("check", "mocha", "F1", "F2", code=1).stdout

    assert "check mocha: fails on the base too" in shown
    assert [finding["evidence"][0]["result"] for finding in findings(run)[:2]] == ["confirmed", "not reproduced"]
    assert json.loads((run / "status.json").read_text())["checks"]["mocha"]["sandbox"] == "podman"
    assert "did not end within 10 s" in world.pipe("check", "F3", "--timeout", 10, code=1).stdout
    assert podman("ps", "--all", "--quiet") == podman("volume", "ls", "--quiet") == ""


def test_an_image_that_no_engine_has_is_named(world):
    for engine in ("podman", "docker"):
        world.program(engine, "exit 1")
    set_up(world, [PROJECTS["unittest"]])
    world.configure(sandbox={"image": f"sha256:{'0' * 64}"})

    assert "pull or build it first" in world.pipe("brief", "--diff").stderr


def test_docker_is_used_if_only_it_has_the_image_and_must_pass_the_canary(world):
    world.program("podman", "exit 1")
    world.program(
        "docker", f'echo "$@" >> {world.stage}/docker; [ "$1" = image ] || echo it lets a program write outside'
    )
    set_up(world, [PROJECTS["unittest"]])
    world.configure(sandbox={"image": f"sha256:{'0' * 64}"})

    assert "no sandbox (it lets a program write outside)" in world.pipe("brief", "--diff").stderr
    assert f"--user={os.getuid()}:{os.getgid()}" in (world.stage / "docker").read_text()
