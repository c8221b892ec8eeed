"""The daemon and slabctl that the package carries."""
from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent / "bin"
_running: set[PrivateDaemon] = set()


class PrivateDaemon:
    """It serves until close(), or until this process ends, however that happens."""

    def __init__(self, *arguments: str) -> None:
        # The daemon ends with its command, and that with the pipe from this process. In a session
        # of its own it is spared a Ctrl-C, after which the program may still want it.
        command = ["/bin/sh", "-c", 'echo "$SLABD_SOCKET"; read -r line; exit 0']
        self._process = subprocess.Popen(
            [DIRECTORY / "slabd", "--supervise", *arguments, "--", *command],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        self._lifeline = self._process.stdin
        with self._process.stdout as output:
            self.socket = os.fsdecode(output.readline().removesuffix(b"\n"))
        if not self.socket:
            self._lifeline.close()
            raise OSError(f"slabd ended with status {self._process.wait()}; see its message above")
        self._previous_socket = os.environ.get("SLABD_SOCKET")
        os.environ["SLABD_SOCKET"] = self.socket
        _running.add(self)

    def close(self) -> None:
        """Does nothing in a forked child."""
        if self not in _running:
            return
        _running.remove(self)
        if self._previous_socket is None:
            os.environ.pop("SLABD_SOCKET", None)
        else:
            os.environ["SLABD_SOCKET"] = self._previous_socket
        self._lifeline.close()
        self._process.terminate()
        self._process.wait()

    def __enter__(self) -> PrivateDaemon:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def private_daemon(*arguments: str) -> PrivateDaemon:
    """Starts a daemon, with any of slabd's flags, and sets SLABD_SOCKET to its socket."""
    return PrivateDaemon(*arguments)


def _leave_daemons_to_the_parent() -> None:
    while _running:
        daemon = _running.pop()
        daemon._lifeline.close()
        daemon._process.returncode = 0


os.register_at_fork(after_in_child=_leave_daemons_to_the_parent)


def _become(program: str) -> None:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(DIRECTORY / program, [str(DIRECTORY / program), *sys.argv[1:]])


def run_slabd() -> None:
    _become("slabd")


def run_slabctl() -> None:
    _become("slabctl")
