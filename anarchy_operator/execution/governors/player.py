"""Plays one handler of a governor in a private folder."""

import json
import shlex
import tempfile
import threading
from datetime import timedelta
from pathlib import Path
from typing import cast

from anarchy_operator.execution.engines.interface import Engine, Environment, Outcome, Play
from anarchy_operator.execution.environments import Environments
from anarchy_operator.execution.folders import remove_tree, write_private
from anarchy_operator.execution.governors.record import PlayRecord
from anarchy_operator.execution.governors.variables import assignment_secrets, play_variables
from anarchy_operator.execution.install_cache import InstallError, InstallStopped
from anarchy_operator.execution.output import PlayOutput, error_in
from anarchy_operator.execution.plugins.exchange import EXCHANGE_VARIABLE, Context, Exchange
from anarchy_operator.execution.requirements import Requirements
from anarchy_operator.execution.settings import Identity
from anarchy_operator.execution.untrusted import variables_file
from anarchy_operator.protocol import Assignment, Attempt, Result
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import format_interval, format_time, utc_now

_SECTIONS = {"preTasks": "pre_tasks", "roles": "roles", "tasks": "tasks", "postTasks": "post_tasks"}


class GovernorPlayer:
    def __init__(
        self,
        engine: Engine,
        environments: Environments,
        *,
        identity: Identity,
        domain: str,
        scratch: Path,
        source: Path,
    ) -> None:
        self._engine = engine
        self._environments = environments
        self._identity = identity
        self._domain = domain
        self._scratch = scratch
        self._playbooks = source / "playbooks"

    def play(self, assignment: Assignment, output: PlayOutput, stop: threading.Event) -> Result | None:
        output.masker.add(assignment_secrets(assignment))
        requirements = Requirements.of_governor(assignment["governor"].get("spec") or {})
        try:
            environment = self._environments.get(requirements, stop, output.write_line)
        except InstallError as error:
            return Result(rc=1, status="failed", statusMessage=str(error))
        except InstallStopped:
            return None
        directory = Path(tempfile.mkdtemp(prefix="play-", dir=self._scratch))
        try:
            exchange, record = Exchange(directory / "anarchy"), PlayRecord(output)
            play = self._prepare(assignment, environment, directory, exchange)
            outcome = self._engine.run(play, record.add_event, stop)
            if outcome.status == "canceled":
                return None
            return _result(outcome, play, record, exchange, output)
        finally:
            remove_tree(directory)

    def _prepare(
        self, assignment: Assignment, environment: Environment, directory: Path, exchange: Exchange
    ) -> Play:
        attempt = assignment.get("attempt") or self._untracked_attempt()
        for name in ("project", "inventory", "inventory/group_vars", "output"):
            (directory / name).mkdir()
        if self._playbooks.is_dir():
            (directory / "project/playbooks").symlink_to(self._playbooks)
        _write_json(directory / "project/playbook.json", _playbook(assignment))
        variables = play_variables(assignment, self._runner_variables(attempt, directory / "output"))
        write_private(directory / "inventory/group_vars/all.yml", variables_file(variables))
        python = shlex.quote(str(environment.python))
        (directory / "inventory/hosts").write_text(
            f"localhost ansible_connection=local ansible_python_interpreter={python}\n"
        )
        exchange.create(
            Context(
                url=self._identity.url,
                authorization=self._identity.authorization(attempt["token"]),
                subject=assignment["subject"]["metadata"]["name"],
                in_action=bool(assignment.get("action")),
                patience=attempt["claimTimeout"],
            )
        )
        return Play(
            environment=environment,
            directory=directory,
            playbook="playbook.json",
            inventory=str(directory / "inventory/hosts"),
            timeout=attempt["playTimeout"],
            variables={EXCHANGE_VARIABLE: str(exchange.folder)},
            engine="stock" if (assignment["governor"].get("spec") or {}).get("engine") == "stock" else "warm",
        )

    def _untracked_attempt(self) -> Attempt:
        """An operator that knows nothing of attempts takes only the pool's token from modules."""
        token = self._identity.token
        return Attempt(id="", token=token, heartbeatInterval=0, claimTimeout=120, playTimeout=4 * 3600)

    def _runner_variables(self, attempt: Attempt, output_folder: Path) -> Json:
        return {
            "anarchy_domain": self._domain,
            "anarchy_operator_domain": self._domain,
            "anarchy_output_dir": str(output_folder),
            "anarchy_run_pod_name": self._identity.pod,
            "anarchy_run_timestamp": format_time(utc_now()),
            "anarchy_runner_name": self._identity.runner,
            "anarchy_runner_token": attempt["token"],
            "anarchy_url": self._identity.url,
        }


def _playbook(assignment: Assignment) -> list[Json]:
    handler = assignment["handler"]
    return [
        {
            "name": assignment["run"]["metadata"]["name"],
            "hosts": "localhost",
            "connection": "local",
            "gather_facts": False,
            **{keyword: handler[key] for key, keyword in _SECTIONS.items() if handler.get(key)},
        }
    ]


def _write_json(path: Path, content: object) -> None:
    write_private(path, json.dumps(content))


def _result(
    outcome: Outcome, play: Play, record: PlayRecord, exchange: Exchange, output: PlayOutput
) -> Result:
    recorded = {"rc": outcome.rc, "ansibleRun": {"plays": record.plays}}
    if outcome.status == "successful":
        return cast(Result, {"status": "successful", **recorded, **exchange.directives()})
    if outcome.status == "timeout":
        message = _timeout_message(play, record)
    else:
        message = record.failure(exchange.rescued_tasks()) or error_in(output.tail(), outcome.rc)
        # The private folder is about to go, and its name would make each attempt's message differ.
        message = message.replace(f"\nOrigin: {play.directory}/project/{play.playbook}", "")
        message = message.replace(str(play.directory), "<play>")
    return cast(Result, {"status": "failed", "statusMessage": message, **recorded})


def _timeout_message(play: Play, record: PlayRecord) -> str:
    limit = format_interval(timedelta(seconds=play.timeout)) if play.timeout >= 1 else f"{play.timeout:g}s"
    tasks = record.plays[-1]["tasks"] if record.plays else []
    where = f", in {tasks[-1]['action']}, {tasks[-1]['name']}" if tasks and "end" not in tasks[-1] else ""
    return f"The play timed out: it was ended at its timeout of {limit}{where}"
