"""One process for each play: it starts Ansible, reports its events, and outlives all its descendants.

This stands in for the loop of `ansible_runner.Runner.run`, which gives Ansible a terminal (so prompts wait
for ever), saves the environment, signals a single process group and sleeps before it returns.
"""

import json
import math
import os
import select
import socket
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible_runner import RunnerConfig

from anarchy_operator.execution.engines.host import discovery, processes
from anarchy_operator.execution.engines.host.events import Events, enlarge
from anarchy_operator.execution.engines.host.launcher import Launcher
from anarchy_operator.execution.engines.host.messages import Request, explain
from anarchy_operator.execution.engines.host.preparation import prepare, remove_files

_ENDED_EARLY = 254  # As ansible-runner reports a timeout or a cancellation.
# Waking this process and the runner for every event would cost more than a quick task does.
_GATHERING_SECONDS = 0.02


class Supervisor:
    def __init__(self, channel: socket.socket, launcher: Launcher, folder: Path) -> None:
        self._channel = channel
        self._launcher = launcher
        self._folder = folder
        self._unsent = bytearray()
        self._unread = b""
        self._lapses_at = math.inf
        self._spared: list[int] = []
        self._obstacle: str | None = None

    def run(self) -> None:
        processes.adopt_orphans()
        with self._channel.makefile("rb") as reader:
            line = reader.readline()
        if not line.endswith(b"\n"):
            return
        request = Request(**json.loads(line))
        self._lapses_at = request.lapses_at or math.inf
        self._channel.sendall(b'["started", null]\n')
        try:
            status, code = self._play(request)
        except Exception as error:
            traceback.print_exc()
            self._send("event", explain(f"The play could not be run: {error}"))
            status, code = "failed", 250
            processes.end_descendants()
            self._spared = []
        if not self._spared:
            remove_files(self._folder)
        outcome = {"status": status, "rc": code, "slow_because": self._obstacle, "spared": bool(self._spared)}
        self._send("outcome", outcome)
        with suppress(OSError):
            self._channel.sendall(self._unsent)
        if self._spared:
            self._outlive_async_tasks()
            processes.end_descendants()
            remove_files(self._folder)

    def _outlive_async_tasks(self) -> None:
        while processes.reap()[1] and processes.async_tasks():
            ready = select.select([self._channel.fileno(), self._signals.fileno()], [], [])[0]
            if self._signals.fileno() in ready and self._signals.told_to_end():
                return
            if self._channel.fileno() in ready and not self._hear_runner():
                return

    def _play(self, request: Request) -> tuple[str, int]:
        deadline = time.monotonic() + request.timeout
        config = prepare(request, self._folder)
        self._obstacle = self._launcher.obstacle(config.env)
        if self._obstacle and request.verbosity:
            self._send("event", explain(f"Using plain ansible-playbook, because {self._obstacle}."))
        store, temporary = self._folder.parent.parent / "discovery", Path(config.env["TMPDIR"])
        discovery.lend(store, temporary)

        output, theirs = os.pipe()
        events = Events(config, self._send_event, keep=request.artifacts is not None)
        enlarge(output)
        enlarge(events.pipe)
        signals = self._signals = processes.Signals()

        def become_ansible() -> int:
            signals.close()
            self._channel.close()
            os.close(output)
            os.close(events.pipe)
            return self._start(request, config, theirs)

        pid = processes.fork(become_ansible)
        os.close(theirs)
        status, code = self._follow(pid, output, events, signals, deadline)
        if processes.reap()[1]:
            if request.spare_async and code != _ENDED_EARLY:
                self._spared = processes.async_tasks()
            processes.end_descendants(spare=self._spared)
        os.set_blocking(output, False)
        with suppress(BlockingIOError):
            while events.read_output(output):
                pass
        events.close(status, code)
        discovery.collect(store, temporary)
        return status, code

    def _start(self, request: Request, config: RunnerConfig, output: int) -> int:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.chdir(config.cwd)
        return self._launcher.launch(request, config)

    def _follow(
        self, pid: int, output: int, events: Events, signals: processes.Signals, deadline: float
    ) -> tuple[str, int]:
        waiting = select.poll()
        waiting.register(output, select.POLLIN)
        waiting.register(events.pipe, select.POLLIN)
        waiting.register(signals, select.POLLIN)
        while (remaining := deadline - time.monotonic()) > 0:
            # Never block on the runner: a slow one must not delay the play or its timeout.
            waiting.register(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            until_lapse = max(0.0, self._lapses_at - time.monotonic())
            ready = dict(waiting.poll(min(remaining, until_lapse, 3600) * 1000))
            if events.pipe in ready:
                events.read_data()
            if output in ready and not events.read_output(output):
                waiting.unregister(output)
            if signals.fileno() in ready:
                if signals.told_to_end():
                    return "canceled", _ENDED_EARLY
                if (code := processes.reap()[0].get(pid)) is not None:
                    return "failed" if code else "successful", code
            hung_up = ready.get(self._channel.fileno(), 0) & ~select.POLLOUT and not self._hear_runner()
            if hung_up or time.monotonic() >= self._lapses_at:
                return "canceled", _ENDED_EARLY
            if self._unsent:
                with suppress(OSError):
                    del self._unsent[: self._channel.send(self._unsent, socket.MSG_DONTWAIT)]
            if output in ready and not self._unsent:
                select.select([signals.fileno()], [], [], _GATHERING_SECONDS)
        return "timeout", _ENDED_EARLY

    def _hear_runner(self) -> bool:
        """False once it has closed its end."""
        try:
            chunk = self._channel.recv(1 << 16)
        except OSError:
            return False
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        if lines:
            self._lapses_at = float(lines[-1])
        return bool(chunk)

    def _send_event(self, event: bytes) -> None:
        self._unsent += b'["event", %b]\n' % event

    def _send(self, kind: str, body: dict[str, Any]) -> None:
        self._unsent += json.dumps([kind, body]).encode() + b"\n"
