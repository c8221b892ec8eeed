"""The daemon that a program gets with no set-up. It lasts as long as any process that uses it.

Each of those keeps a FIFO beside its socket open, and the daemon's command ends when none does.
"""
from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import threading

from ._cache import Connection
from ._programs import DIRECTORY

_READY = b"ready at "
# It keeps the FIFO open itself until its starter has, or has died. If the supervisor has been
# killed by the end, the directory is the command's to remove.
_COMMAND = """
users=$SLABD_SOCKET.users
mkfifo -m 600 "$users" && exec 3<>"$users" 4<"$users" || exit
echo "ready at $SLABD_SOCKET"; read -r line; exec 3>&-; read -r line <&4
rm "$users"; [ -e "/proc/$PPID/cwd" ] || rm -r "${users%/*}"
"""
_lock = threading.Lock()
# The sockets of the daemons that this process uses. New caches go to the last.
_sockets: list[str] = []


def is_gone(socket: str) -> bool:
    try:
        Connection(socket, 5)
    except OSError as error:
        if error.errno is None:  # It is a signal handler's.
            raise
        return isinstance(error, (FileNotFoundError, ConnectionRefusedError))
    return False


def use(socket: str) -> None:
    """Keeps that daemon until this process ends, if it is of this kind."""
    if socket not in _sockets:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.open(socket + ".users", os.O_RDWR)
            _sockets.append(socket)


def _start() -> None:
    """In the background of a shell, so that it is no child for the program to wait for."""
    daemon = shlex.join([str(DIRECTORY / "slabd"), "--supervise", "--", "/bin/sh", "-c", _COMMAND])
    with subprocess.Popen(f"exec 3<&0; {daemon} <&3 3<&- &", shell=True, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          start_new_session=True) as shell:
        said = b""
        for line in shell.stdout or ():
            if line.startswith(_READY):
                return use(os.fsdecode(line[len(_READY):-1]))
            said += line
    raise OSError(f"cannot start this program's slabd daemon: {os.fsdecode(said).strip()}")


def socket_path() -> str:
    """Of the daemon for a new Queue or pool."""
    if chosen := os.environ.get("SLABD_SOCKET"):
        return os.path.abspath(chosen)
    with _lock:
        if not _sockets or is_gone(_sockets[-1]):
            _start()
        return _sockets[-1]


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_in_child)
