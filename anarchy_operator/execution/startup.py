"""Puts the runner's parts together."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from anarchy_operator.execution.client import OperatorClient
from anarchy_operator.execution.engines.selection import create_engine
from anarchy_operator.execution.environments import Environments
from anarchy_operator.execution.folders import cache_folder, scratch_folder
from anarchy_operator.execution.governors.player import GovernorPlayer
from anarchy_operator.execution.limits import default_slots
from anarchy_operator.execution.settings import SettingError, Settings, inherited_variables, read_settings
from anarchy_operator.execution.slot import Player, Slot
from anarchy_operator.execution.supervisor import Supervisor
from anarchy_operator.execution.watches.settings import read_watch_settings
from anarchy_operator.logs import configure_logging
from anarchy_operator.protocol import WATCHES_FEATURE, Result

log = logging.getLogger(__name__)


def start_runner(environ: Mapping[str, str]) -> int:
    """Run until stopped, and return the exit code."""
    with ExitStack() as stack:
        try:
            settings = read_settings(environ)
            configure_logging(settings.log_level, settings.log_format)
            supervisor = _assemble(settings, environ, stack)
        except SettingError as error:
            print(f"The runner cannot start: {error}", file=sys.stderr)
            return 2
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: supervisor.request_stop())
        return supervisor.run()


def _assemble(settings: Settings, environ: Mapping[str, str], stack: ExitStack) -> Supervisor:
    identity = settings.identity
    scratch, cache = _folders(settings, stack)
    inherited = inherited_variables(environ, identity.token)
    environments = Environments(cache=cache, scratch=scratch, source=Path.cwd(), inherited=inherited)
    engine = create_engine(default=settings.engine, scratch=scratch, inherited=inherited)
    stack.enter_context(closing(engine))
    player = GovernorPlayer(
        engine, environments, identity=identity, domain=settings.domain, scratch=scratch, source=Path.cwd()
    )

    count, reason = (settings.slots, "RUNNER_CONCURRENCY") if settings.slots else default_slots()
    log.info(
        "Runner %s started with %d slots (%s) and the %s engine, for %s",
        *(identity.runner, count, reason, settings.engine, identity.url),
    )
    watch_settings = read_watch_settings(environ)
    features = [WATCHES_FEATURE] if watch_settings else []
    client = OperatorClient(identity, slots=count, poll_timeout=settings.poll_timeout, features=features)
    play: Player = player.play
    if watch_settings:
        # Not at the top: a runner for governors alone needs no Kubernetes client.
        from anarchy_operator.execution.watches.startup import start_watches

        watches = start_watches(
            watch_settings, client, engine, environments, scratch=scratch, inherited=inherited
        )
        play = _by_assignment(player.play, watches.play)
    else:
        threading.Thread(
            target=engine.prepare, args=(environments.base,), name="prepare", daemon=True
        ).start()
    slots = [Slot(number, client, play, identity.token) for number in range(count)]
    return Supervisor(client, slots, drain_timeout=settings.drain_timeout, parent=settings.parent)


def _by_assignment(governors: Player, watches: Callable[..., Result | None]) -> Player:
    return lambda assignment, *rest: (watches if "watch" in assignment else governors)(assignment, *rest)


def _folders(settings: Settings, stack: ExitStack) -> tuple[Path, Path]:
    try:
        scratch = stack.enter_context(scratch_folder(settings.scratch))
    except OSError as error:
        raise SettingError(f"ANARCHY_SCRATCH_DIR: no usable scratch folder: {error}") from None
    try:
        return scratch, cache_folder(settings.cache)
    except OSError as error:
        raise SettingError(f"ANARCHY_CACHE_DIR: no usable cache folder: {error}") from None
