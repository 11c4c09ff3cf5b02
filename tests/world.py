"""A user's machine in a folder: a home, a repo, scripted participants, and the installed command."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
PIPE = str(Path(sys.executable).with_name("fusion-pipe"))
CLIS = ("claude", "codex", "opencode", "gemini", "grok")
CLOSED = socket.socket()  # a port of our own that refuses connections
CLOSED.bind(("127.0.0.1", 0))
FAMILIES = {"ann": "acme", "bob": "bolt", "cat": "core", "amy": "acme"}


class World:
    def __init__(self, top):
        self.top = top = top.resolve()
        self.home, self.repo, self.stage, self.bin = (top / name for name in ("home", "repo", "stage", "bin"))
        for folder in (self.home, self.repo, self.stage / "calls", self.bin):
            folder.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(self.bin), str(Path(shutil.which("git")).parent), os.defpath]),
            "LANG": "C.UTF-8",
            "TEST_WORLD": str(top),
            **{name: os.environ[name] for name in ("TMPDIR",) if name in os.environ},
        }
        self.env["OLLAMA_HOST"] = f"127.0.0.1:{CLOSED.getsockname()[1]}"
        for cli in (*CLIS, "agy"):  # never the developer's own, which would spend their quota
            self.program(cli, "exit 1")
        write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
        self.settings = {"participants": {name: self.actor(name, family) for name, family in FAMILIES.items()}}
        self.configure()
        self.git("init")
        self.commit({"app.py": "print('hello')\n", "docs/guide.md": "A guide.\n"})

    def actor(self, name, family, *argv):
        command = [sys.executable, "-I", "-S", str(ROOT / "tests/actor.py"), str(self.stage), name, *argv]
        return {"command": command, "family": family, "scripted": True}

    def configure(self, **settings):
        self.settings |= settings
        write(self.home / ".config/fusion/config.yaml", json.dumps(self.settings, ensure_ascii=False))

    def script(self, name, code="answer()"):
        write(self.stage / f"{name}.py", textwrap.dedent(code))

    def program(self, name, shell):
        write(self.bin / name, f"#!/bin/sh\n{shell}\n").chmod(0o755)

    def git(self, *args, cwd=None, check=True):
        argv = ["git", "-c", "protocol.file.allow=always", *map(str, args)]
        env = {name: value for name, value in self.env.items() if not name.startswith("GIT_")}
        return subprocess.run(argv, cwd=cwd or self.repo, env=env, check=check, capture_output=True, text=True).stdout

    def commit(self, contents, message="Add files", cwd=None):
        for name, content in contents.items():
            write((cwd or self.repo) / name, content)
        self.git("add", "-A", cwd=cwd)
        self.git("commit", "-m", message, cwd=cwd)

    def clone_of_the_project(self):
        """As it is in the working tree, committed."""
        clone = self.top / "fusion-pipe"
        for name in self.git("-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
            if (ROOT / name).exists():
                write(clone / name, (ROOT / name).read_bytes())
        self.git("init", cwd=clone)
        self.commit({}, cwd=clone)
        return clone

    def start(self, *args, **options):
        options = {"cwd": self.repo, "stdin": subprocess.DEVNULL, "start_new_session": True} | options
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([PIPE, *map(str, args)], env=self.env, **pipes, **options)

    def pipe(self, *args, code=0, **options):
        process = self.start(*args, **options)
        stdout, stderr = process.communicate(timeout=150)
        assert "Traceback" not in stderr, stderr
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    @contextmanager
    def serving(self, *args):
        """Yields the URL of a running `serve`."""
        server = self.start("serve", "--port", 0, "--json", *args)
        try:
            yield json.loads(server.stdout.readline() or server.stderr.read())["url"]
        finally:
            server.terminate()
            self.server_log = server.communicate(timeout=30)[1]
        assert "Traceback" not in self.server_log, self.server_log

    def endpoints(self, server, *names):
        """Participants behind the scripted server. Each one's model has its name."""
        own = {name: {"url": f"{server.url}/v1", "model": name, "family": name} for name in names}
        self.configure(participants=self.settings["participants"] | own)

    def fan(self, *names, task="Add a greeting", code=0, **options):
        """Returns the run's folder."""
        return Path(self.pipe("fan", *names, "--task", task, code=code, **options).stdout.splitlines()[0])

    def vote(self, *args, text="1. Greet.\n", code=0):
        return self.pipe("vote", write(self.top / "plan.md", text), *args, code=code)

    def status(self, *args):
        return json.loads(self.pipe("status", "--json", *args, code=None).stdout)

    def calls(self, role=None):
        calls = [json.loads(path.read_text()) for path in sorted((self.stage / "calls").glob("*.json"))]
        return [call for call in calls if role in (None, call["role"])]

    def called(self, role=None):
        return sorted(call["name"] for call in self.calls(role))

    def in_copy(self, shell, *args, **options):
        """What a shell command prints when a participant runs it in the frozen copy."""
        self.script("ann", f"print('output:', flush=True); os.system({shell!r} + ' 2>&1')")
        run = self.fan("ann", *args, **options)
        return (run / "draft/ann.md").read_text().removeprefix("output:\n")

    def processes(self):
        """Those that this world started and that still live."""
        everyone = psutil.process_iter(["environ", "status"])
        own = [process for process in everyone if (process.info["environ"] or {}).get("TEST_WORLD") == str(self.top)]
        return [process for process in own if process.info["status"] != psutil.STATUS_ZOMBIE]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def contents(top, without=("runs",)):
    """Every file's bytes, mode and time of writing."""
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(folder, name) for name in names):
            data = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(top))] = (data, path.lstat().st_mode, path.lstat().st_mtime_ns)
    return found


def stored_text(top):
    return "\n".join(data.decode(errors="replace") for data, _, _ in contents(top, ()).values() if data)
