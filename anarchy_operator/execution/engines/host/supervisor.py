"""One process for each play: it starts Ansible, reports its events, and outlives all its descendants.

This stands in for the loop of `ansible_runner.Runner.run`, which gives Ansible a terminal (so prompts wait
for ever), saves the environment, signals a single process group and sleeps before it returns.
"""

import codecs
import json
import math
import os
import select
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ansible_runner import Runner, RunnerConfig
from ansible_runner.utils import OutputEventFilter

from anarchy_operator.execution.engines.host import discovery, processes
from anarchy_operator.execution.engines.host.launcher import Launcher
from anarchy_operator.execution.engines.host.messages import Request, explain
from anarchy_operator.execution.engines.host.preparation import prepare, remove_files

_ENDED_EARLY = 254  # As ansible-runner reports a timeout or a cancellation.


class Supervisor:
    def __init__(self, channel: socket.socket, launcher: Launcher, folder: Path) -> None:
        self._channel = channel
        self._launcher = launcher
        self._folder = folder
        self._unsent = bytearray()
        self._unread = b""
        self._lapses_at = math.inf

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
        remove_files(self._folder)
        self._send("outcome", {"status": status, "rc": code})
        with suppress(OSError):
            self._channel.sendall(self._unsent)

    def _play(self, request: Request) -> tuple[str, int]:
        deadline = time.monotonic() + request.timeout
        config = prepare(request, self._folder)
        store, temporary = self._folder.parent.parent / "discovery", Path(config.env["TMPDIR"])
        discovery.lend(store, temporary)

        output, theirs = os.pipe()
        signals = processes.Signals()

        def become_ansible() -> int:
            signals.close()
            self._channel.close()
            os.close(output)
            return self._start(request, config, theirs)

        pid = processes.fork(become_ansible)
        os.close(theirs)
        events = _Events(config, partial(self._send, "event"), keep=request.artifacts is not None)
        status, code = self._follow(pid, output, events, signals, deadline)
        if processes.reap()[1]:
            processes.end_descendants()
        os.set_blocking(output, False)
        with suppress(BlockingIOError):
            while events.read(output):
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
        return self._launcher.launch(request.python, config)

    def _follow(
        self, pid: int, output: int, events: "_Events", signals: processes.Signals, deadline: float
    ) -> tuple[str, int]:
        waiting = select.poll()
        waiting.register(output, select.POLLIN)
        waiting.register(signals, select.POLLIN)
        while (remaining := deadline - time.monotonic()) > 0:
            # Never block on the runner: a slow one must not delay the play or its timeout.
            waiting.register(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            until_lapse = max(0.0, self._lapses_at - time.monotonic())
            ready = dict(waiting.poll(min(remaining, until_lapse, 3600) * 1000))
            if output in ready and not events.read(output):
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

    def _send(self, kind: str, body: dict[str, Any]) -> None:
        self._unsent += json.dumps([kind, body]).encode() + b"\n"


class _Events:
    """Ansible's output, made into events and artifacts by ansible-runner."""

    def __init__(self, config: RunnerConfig, report: Callable[[dict[str, Any]], None], *, keep: bool) -> None:
        def handle(event: dict[str, Any]) -> bool:
            report(event)
            return keep

        self._artifacts = Path(config.artifact_dir) if keep else None
        stdout = None
        if self._artifacts:
            (self._artifacts / "stdout").touch(0o600)
            stdout = (self._artifacts / "stdout").open("w", encoding="utf-8")
        callback = Runner(config, event_handler=handle).event_callback
        self._filter = OutputEventFilter(stdout, callback, suppress_ansible_output=True)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self, output: int) -> bool:
        chunk = os.read(output, 1 << 16)
        self._filter.write(self._decoder.decode(chunk, final=not chunk))
        return bool(chunk)

    def close(self, status: str, code: int) -> None:
        self._filter.close()
        if self._artifacts:
            (self._artifacts / "status").write_text(status)
            (self._artifacts / "rc").write_text(str(code))
