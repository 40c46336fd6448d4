"""A host: a single-threaded process that forks a supervisor for each play, and never reads about any.

It sends one byte on the control socket when it is ready. For each play the runner passes it a new socket,
on which it writes a `Request` and reads lines of JSON: `started`, any number of `event`s, and `outcome`.
After `started`, each line that it writes is a later time for the request's `lapses_at`. Reaching that time
cancels the play, as does closing the socket, if only by dying. Closing the control socket retires the host.
If the outcome says that `async` tasks were spared, the socket stays open until they have ended.
"""

import itertools
import os
import select
import shutil
import socket
import sys
from pathlib import Path

from anarchy_operator.execution.engines.host import processes
from anarchy_operator.execution.engines.host.launcher import Launcher
from anarchy_operator.execution.engines.host.preparation import remove_files
from anarchy_operator.execution.engines.host.supervisor import Supervisor


def main() -> None:
    engine, descriptor, project = sys.argv[1:]
    control = socket.socket(fileno=int(descriptor))
    control.set_inheritable(False)
    folder = Path.cwd()
    Server(control, _launcher(engine, folder, project), folder).serve()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _launcher(engine: str, folder: Path, project: str) -> Launcher:
    if engine == "stock":
        return Launcher()
    from anarchy_operator.execution.engines.warm.launcher import WarmLauncher

    try:
        return WarmLauncher(folder, Path(project) if project else None)
    finally:
        remove_files(folder / "start")


def _working_folder_is_gone() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False


class Server:
    def __init__(self, control: socket.socket, launcher: Launcher, folder: Path) -> None:
        self._control = control
        self._launcher = launcher
        self._folder = folder
        self._plays: dict[int, tuple[socket.socket, Path]] = {}
        self._signals = processes.Signals()
        self._waiting = select.poll()
        self._open = True

    def serve(self) -> None:
        processes.adopt_orphans()
        self._waiting.register(self._control, select.POLLIN)
        self._waiting.register(self._signals, select.POLLIN)
        try:
            self._control.sendall(b"r")
        except OSError:
            return
        while self._open or self._plays:
            ready = dict(self._waiting.poll())
            if self._open and self._control.fileno() in ready:
                self._accept()
            if self._signals.fileno() in ready:
                if self._signals.told_to_end():
                    self._retire()
                self._reap()

    def _accept(self) -> None:
        try:
            descriptors = socket.recv_fds(self._control, 1, 1)[1]
        except ConnectionResetError:
            descriptors = []
        if not descriptors:
            self._retire()
            return
        channel = socket.socket(fileno=descriptors[0])
        channel.set_inheritable(False)
        if self._launcher.is_stale() or _working_folder_is_gone():
            self._retire()
            channel.close()
            return
        self._launcher.learn()
        # Numbers are reused, so that remote hosts do not collect an empty folder for every play.
        taken = {folder for _, folder in self._plays.values()}
        folders = (self._folder / str(number) for number in itertools.count())
        folder = next(folder for folder in folders if folder not in taken and not folder.exists())
        self._plays[processes.fork(lambda: self._supervise(channel, folder))] = (channel, folder)

    def _supervise(self, channel: socket.socket, folder: Path) -> None:
        self._signals.close()
        self._control.close()
        for other, _ in self._plays.values():
            other.close()
        Supervisor(channel, self._launcher, folder).run()

    def _retire(self) -> None:
        if self._open:
            self._open = False
            self._waiting.unregister(self._control)
            self._control.close()

    def _reap(self) -> None:
        for pid, code in processes.reap()[0].items():
            if pid not in self._plays:
                continue
            channel, folder = self._plays.pop(pid)
            if code:
                # It was killed, so its play is ours to end. The runner waits while we hold the socket.
                processes.end_descendants(spare=self._plays, grace=0)
                remove_files(folder)
            channel.close()
        if self._open:
            self._launcher.learn()
