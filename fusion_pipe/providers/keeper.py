"""Runs one program, and ends it and all its descendants when it ends or the pipe lets go.

Started as `python -I -S keeper.py SITE WORK PROGRAM...`. Its stdin is a lifeline that the pipe holds open, so
it acts even when the pipe gets SIGKILL. It locks WORK while it lives, and writes WORK/exit only if the program
ended by itself. It starts for every call, so it imports as little as it can.
"""

import fcntl
import os
import select
import signal
import sys
import time

GRACE = 1.0
MARKER = "FUSION_PARTICIPANT"  # as in errors.py, which this script cannot import
_PR_SET_CHILD_SUBREAPER = 36


def main(site: str, work: str, *argv: str) -> None:
    sys.path.append(site)
    fcntl.flock(os.open(work, os.O_RDONLY), fcntl.LOCK_EX)
    if sys.platform == "linux":  # orphans become our children, whichever session they are in
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        code = _wait_for_program(argv, f"{work}/stdin", signals)
        if code is not None:
            with open(f"{work}/exit", "w") as file:
                file.write(f"{code}\n")
    finally:
        _end_descendants()


def _wait_for_program(argv: tuple[str, ...], stdin: str, signals: int) -> int | None:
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
    while True:
        ready = select.select([0, signals], [], [])[0]
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if 0 in ready or set(os.read(signals, 512)) != {signal.SIGCHLD}:
            return None


def _end_descendants() -> None:
    deadline, warned = time.monotonic() + GRACE, set[int]()
    while (strays := _descendants()) and time.monotonic() < deadline + 5:
        late = time.monotonic() > deadline
        for pid in strays if late else strays - warned:
            try:
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
            except (ProcessLookupError, PermissionError):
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
    import psutil

    found = {process.pid for process in psutil.Process().children(recursive=True)}
    if sys.platform != "linux":  # no subreaper here: know orphans by what they inherited
        everyone = psutil.process_iter(["environ"])
        found |= {other.pid for other in everyone if (other.info["environ"] or {}).get(MARKER) == os.environ[MARKER]}
    return found - {os.getpid()}


if __name__ == "__main__":
    main(*sys.argv[1:])
