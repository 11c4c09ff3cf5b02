"""No paid answer lost or bought twice, and no process left behind."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.world import PIPE, ROOT, until, write

STUBBORN = """
    import signal, subprocess
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sleeper = [sys.executable, '-c', 'import os, time; os.fork() and os._exit(0); time.sleep(600)']
    subprocess.run(sleeper, start_new_session=True)
    subprocess.Popen(['sleep', '600'])
    open(stage + '/stubborn', 'w').close()
"""
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]


def start_with_ann_answered(world, *args):
    world.script("bob", STUBBORN + "    wait_for('go'); answer()")
    process = world.start("fan", "ann", "bob", "--task", "A task", *args)
    until(lambda: (world.stage / "stubborn").exists())
    until(lambda: world.status()["participants"]["ann"]["status"] == "ok")
    return process


@pytest.mark.slow
@pytest.mark.parametrize("number", SIGNALS)
def test_after_a_signal_the_same_command_calls_only_who_is_missing(world, number):
    process = start_with_ann_answered(world)
    os.killpg(process.pid, number)
    process.communicate()

    assert process.returncode == (-9 if number == signal.SIGKILL else 130)
    until(lambda: not world.processes(), seconds=15 * (number == signal.SIGKILL))
    status = world.status()
    reason = "runner_died" if number == signal.SIGKILL else "cancelled"
    assert status["participants"]["bob"] == {"exit": None, "status": "cancelled", "reason": reason}
    assert json.loads(Path(status["run"], "status.json").read_text())["running"] == {}
    world.pipe("status", code=1)
    world.script("bob")
    assert str(world.fan("ann", "bob", task="A task")) == status["run"]
    assert world.called() == ["ann", "bob", "bob"]


def test_a_finished_task_given_again_is_a_new_run(world):
    assert world.fan("ann") != world.fan("ann")


@pytest.mark.slow
def test_an_answer_that_ended_as_the_pipe_died_is_not_bought_again(world):
    process = start_with_ann_answered(world)
    process.send_signal(signal.SIGSTOP)
    write(world.stage / "go", "")
    until(lambda: list(world.home.glob(".cache/fusion-pipe/work/*/*/exit")))
    process.kill()
    process.communicate()
    world.pipe("cleanup")
    run = world.fan("ann", "bob", task="A task")

    assert world.called() == ["ann", "bob"]
    assert "Words of" in (run / "draft/bob.md").read_text()


@pytest.mark.slow
def test_a_full_disk_loses_no_answer(world):
    """The limit on file size is the pipe's alone, so it is the run's disk that is full."""
    world.script("ann", "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (-1, -1)); answer('word ' * 50_000)")
    world.script("bob", "time.sleep(1); answer()")
    world.pipe("brief", "A task")
    full = world.pipe(
        "fan", "ann", "bob", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
    )

    assert "Free some space, then repeat the command" in full.stderr
    status = world.status()
    assert [facts["status"] for _, facts in sorted(status["participants"].items())] == ["error", "ok"]
    assert os.listdir(f"{status['run']}/draft") == ["bob.md"]
    world.pipe("fan")
    assert world.called() == ["ann", "bob"]
    assert Path(status["run"], "draft/ann.md").stat().st_size == 250_001


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["answer()", "time.sleep(600)"])
def test_every_descendant_goes_with_its_call(world, ending):
    world.script("ann", f"{STUBBORN}    {ending}")
    world.fan("ann", "--timeout", 60 if ending == "answer()" else 5, code=int(ending != "answer()"))

    assert (world.stage / "stubborn").exists()
    assert world.processes() == []


def test_on_macos_a_keeper_finds_an_orphan_whose_environment_is_hidden(world):
    """The keeper's way for macOS, taken on any system."""
    keeper = str(ROOT / "fusion_pipe/providers/keeper.py")
    as_on_macos = f"import psutil, runpy, sys; sys.platform = 'darwin'; runpy.run_path({keeper!r}, run_name='__main__')"
    write(world.stage / "stdin", "")
    orphan = f"env -u FUSION_PARTICIPANT sh -c 'touch {world.stage}/orphan; sleep 600' &"
    program = ["sh", "-c", f"{orphan} until [ -e {world.stage}/orphan ]; do sleep 0.1; done"]
    argv, env = (
        [sys.executable, "-c", as_on_macos, "", world.stage, "", *program],
        world.env | {"FUSION_PARTICIPANT": "1"},
    )
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.wait() == 0

    assert world.processes() == []


@pytest.mark.slow
def test_a_detached_round_outlives_its_shell(world):
    process = start_with_ann_answered(world, "--detach")
    assert "Still running" in process.communicate()[0]
    assert process.returncode == 4
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)

    assert world.status()["participants"]["bob"]["status"] == "running"
    world.pipe("status", "--wait", "0.2", code=4)
    for step in (
        ["fan", "bob", "ann", "--task", "A task", "--detach"],
        ["fan"],
        ["cross"],
        ["record", "blocked"],
        ["collect"],
    ):
        world.pipe(*step, code=4)
    write(world.stage / "go", "")
    assert "2 of 2 answered" in world.pipe("status", "--wait", "60").stdout
    world.pipe("fan", "--detach")
    assert world.called() == ["ann", "bob"]


@pytest.mark.slow
def test_cancel_keeps_what_is_finished(world):
    start_with_ann_answered(world, "--detach").communicate()

    assert "bob: cancelled" in world.pipe("cancel").stdout
    assert world.status()["participants"]["ann"]["status"] == "ok"
    until(lambda: not world.processes())


def test_a_closed_terminal_costs_no_answer(world):
    world.script("ann", "wait_for('go'); answer()")
    process = world.start("fan", "ann", "--task", "A task")
    process.stdout.close()
    process.stderr.close()
    write(world.stage / "go", "")
    process.wait()

    assert world.status()["coverage"]["ok"] == 1


@pytest.mark.slow
def test_runs_and_spikes_at_once_with_a_cleanup_among_them(world):
    world.script("ann", "wait_for('go'); answer(open('app.py').read())")
    note_the_claim = "open('app.py', 'a').write(prompt[prompt.index('Claim-') :][:7] + '\\n')"
    world.script("bob", f"{note_the_claim}; wait_for('go'); answer(open('app.py').read() + ENDINGS[role])")
    run = world.fan("cat")
    fans = [world.start("fan", "ann", "--task", "The same task") for _ in range(6)]
    spikes = [world.start("spike", f"Claim-{n}", "--by", "bob", "--run", run) for n in range(3)]
    until(lambda: len(world.calls()) == 10, seconds=90)
    world.pipe("spike", "Claim-0", "--by", "bob", "--run", run, code=4)
    world.pipe("cleanup", "--answers", "--older-than", "0")
    write(world.stage / "go", "")

    folders = {process.communicate()[0].splitlines()[0] for process in fans}
    assert [process.wait() for process in fans + spikes] == [0] * 9
    assert [Path(folder, "draft/ann.md").read_text() for folder in folders] == ["print('hello')\n\n"] * 6
    assert sorted(os.listdir(run / "spikes")) == ["bob-2.md", "bob-3.md", "bob.md"]
    assert [path.read_text().count("Claim-") for path in (run / "spikes").iterdir()] == [1, 1, 1]


@pytest.mark.slow
def test_answers_are_deleted_only_on_request(world):
    first, second = world.fan("ann"), world.fan("bob")
    theirs = write(world.repo / "runs/20200101-000000/notes.txt", "not ours")

    assert world.pipe("cleanup").stdout == "Deleted 2 copies and 0 runs.\n"
    world.pipe("cleanup", "--answers", code=2)
    world.pipe("cleanup", "--older-than", "0", code=2)
    world.pipe("cleanup", "--answers", "--run", theirs.parent, code=2)
    world.pipe("cleanup", "--answers", "--older-than", "1")
    assert (first / "draft/ann.md").exists()
    world.pipe("cleanup", "--answers", "--run", second)
    assert (first.exists(), second.exists(), world.status()["run"]) == (True, False, str(first))
    world.pipe("cleanup", "--answers", "--older-than", "0")
    assert os.listdir(world.repo / "runs") == ["20200101-000000"]


@pytest.mark.parametrize("prefix", ["", "env -u FUSION_PARTICIPANT"])
def test_a_participant_cannot_start_the_pipe(world, prefix):
    shown = world.in_copy(f"({prefix} {PIPE} fan bob --task again; echo exit $?)")

    assert "a participant cannot start fusion-pipe" in shown
    assert shown.endswith("exit 2\n")
    assert world.called() == ["ann"]


def test_a_participant_cannot_use_the_commands_that_call_nobody(world):
    assert "a participant cannot start fusion-pipe" in world.in_copy(f"{PIPE} collect --dir {world.repo}")
