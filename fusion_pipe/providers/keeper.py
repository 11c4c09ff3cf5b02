"""Runs one program, and ends it and all its descendants when it ends or the pipe lets go.

Started as `python -I -S keeper.py SITE WORK LOGIN PROGRAM...`. Its stdin is a lifeline that the pipe holds open, so
it acts even when the pipe gets SIGKILL. It locks WORK while it lives, and writes WORK/exit only if the program
ended by itself. It starts for every call, so it imports as little as it can.

LOGIN is empty, or the file of a login that the program is about to renew. A refresh token works only once, so two
programs that renew together fail, and one that is killed before it stores the new token logs the user out.
"""

import fcntl
import os
import select
import signal
import sys
import time
lazy import ctypes

lazy import psutil

GRACE = 1.0
RENEWAL = 30  # seconds that a program gets to renew its login
MARKER = "FUSION_PARTICIPANT"  # as in errors.py, which this script cannot import
_PR_SET_CHILD_SUBREAPER = 36
_POLL = 0.05


class Renewal:
    """While it is pending, only one keeper runs its program, and nothing stops that program."""

    def __init__(self, login: str) -> None:
        self.login, self.deadline = login, time.monotonic() + RENEWAL
        self.stored = self._read()
        self.lock = os.open(os.path.dirname(login), os.O_RDONLY) if self.stored else None

    def _read(self) -> bytes:
        try:
            with open(self.login, "rb") as file:
                return file.read()
        except OSError:
            return b""

    def is_pending(self) -> bool:
        # The file is empty for a moment while it is rewritten.
        return self.lock is not None and time.monotonic() < self.deadline and self._read() in (self.stored, b"")

    def is_anothers_turn(self) -> bool:
        if self.lock is None or not self.is_pending():
            return False
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # else this file system has no locks
        return False

    def end(self) -> None:
        if self.lock is not None:
            os.close(self.lock)


def main(site: str, work: str, login: str, *argv: str) -> None:
    sys.path.append(site)
    fcntl.flock(os.open(work, os.O_RDONLY), fcntl.LOCK_EX)
    if sys.platform == "linux":  # orphans become our children, whichever session they are in
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        code = _wait_for_program(argv, f"{work}/stdin", signals, Renewal(login))
        if code is not None:
            with open(f"{work}/exit", "w") as file:
                file.write(f"{code}\n")
    finally:
        _end_descendants()


def _wait_for_program(argv: tuple[str, ...], stdin: str, signals: int, renewal: Renewal) -> int | None:
    while renewal.is_anothers_turn():
        if select.select([0, signals], [], [], _POLL)[0]:
            return None
    try:
        child = os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0)],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and children would inherit that
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    ended = status = 0
    while not ended and renewal.is_pending():
        time.sleep(_POLL)
        ended, status = os.waitpid(child, os.WNOHANG)
    renewal.end()
    while not ended:
        ready = select.select([0, signals], [], [])[0]
        ended, status = os.waitpid(child, os.WNOHANG)
        if not ended and (0 in ready or set(os.read(signals, 512)) != {signal.SIGCHLD}):
            return None
    return os.waitstatus_to_exitcode(status)


def _end_descendants() -> None:
    deadline, warned = time.monotonic() + GRACE, set[int]()
    while (strays := _descendants()) and time.monotonic() < deadline + 5:
        late = time.monotonic() > deadline
        for pid in strays if late else strays - warned:
            try:
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
            except ProcessLookupError, PermissionError:
                continue
        warned |= strays
        time.sleep(0.01)


def _descendants() -> set[int]:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        if sys.platform == "linux":
            return set()
    found = {process.pid for process in psutil.Process().children(recursive=True)}
    if sys.platform != "linux":  # no subreaper here: know orphans by what they inherited
        for other in psutil.process_iter(["environ", "status"]):
            is_marked = (other.info["environ"] or {}).get(MARKER) == os.environ[MARKER]
            if other.info["status"] != psutil.STATUS_ZOMBIE and (is_marked or _is_in_our_group(other.pid)):
                found.add(other.pid)
    return found - {os.getpid()}


def _is_in_our_group(pid: int) -> bool:
    """macOS often withholds another process's environment, but never its group."""
    try:
        return pid > 0 and os.getpgid(pid) == os.getpid()  # to getpgid and kill, the kernel's pid 0 means this process
    except OSError:
        return False


if __name__ == "__main__":
    main(*sys.argv[1:])
