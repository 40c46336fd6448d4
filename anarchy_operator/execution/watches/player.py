"""Plays one reconcile of a watched object in that object's folder."""

import json
import logging
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from anarchy_operator.execution.engines.interface import Engine, Outcome, Play
from anarchy_operator.execution.folders import remove_tree, write_private
from anarchy_operator.execution.install_cache import InstallError, InstallStopped
from anarchy_operator.execution.output import PlayOutput, error_in
from anarchy_operator.execution.plugins.exchange import EXCHANGE_VARIABLE, Exchange
from anarchy_operator.execution.untrusted import variables_file
from anarchy_operator.execution.watches.artifacts import ObjectFolders, run_artifacts
from anarchy_operator.execution.watches.environment import ProjectEnvironment
from anarchy_operator.execution.watches.liaison import Liaison
from anarchy_operator.execution.watches.proxy import Proxy, Session
from anarchy_operator.execution.watches.record import ReconcileRecord
from anarchy_operator.execution.watches.variables import extra_vars, id_of
from anarchy_operator.protocol import Result, WatchAssignment, WatchPlay
from anarchy_operator.resources.kinds import Kind

log = logging.getLogger(__name__)

_NOT_STARTED = 127
_LONGEST_MESSAGE = 16 * 1024


class WatchPlayer:
    def __init__(
        self,
        engine: Engine,
        environment: ProjectEnvironment,
        proxy: Proxy,
        liaison: Liaison,
        folders: ObjectFolders,
        *,
        scratch: Path,
        inherited: Mapping[str, str],
    ) -> None:
        self._engine = engine
        self._environment = environment
        self._proxy = proxy
        self._liaison = liaison
        self._folders = folders
        self._scratch = scratch
        self._inherited = inherited

    def play(self, assignment: WatchAssignment, output: PlayOutput, stop: threading.Event) -> Result | None:
        watch = assignment["watch"]
        with self._liaison.playing_for(watch["term"]):
            try:
                self._environment.get(stop)
            except InstallStopped:
                return None
            except InstallError as error:
                return Result(rc=_NOT_STARTED, status="failed", statusMessage=output.clean(str(error)))
            # The kubeconfig, and whatever kubectl caches under its name, last only as long as the run.
            private = Path(tempfile.mkdtemp(prefix="play-", dir=self._scratch))
            try:
                with (
                    self._folders.use(id_of(watch["object"])) as folder,
                    run_artifacts(folder, watch["maxArtifacts"]) as artifacts,
                ):
                    return self._play_in(folder, artifacts, private, assignment, output, stop)
            finally:
                remove_tree(private)

    def _play_in(
        self,
        folder: Path,
        artifacts: Path,
        private: Path,
        assignment: WatchAssignment,
        output: PlayOutput,
        stop: threading.Event,
    ) -> Result | None:
        watch, run, environment = (
            assignment["watch"],
            assignment["run"]["metadata"]["name"],
            self._environment.get(stop),
        )
        record, session = ReconcileRecord(run, watch, output), self._session(assignment)
        output.masker.add([session.secret])
        output.masker.learn(watch["object"])
        try:
            variables = extra_vars(watch)
        except ValueError as error:
            return Result(rc=1, status="failed", statusMessage=str(error), ansibleRun=dict(record.summary()))
        write_private(folder / "env/extravars", variables_file(variables))
        kubeconfig = str(private / "kubeconfig")
        play = Play(
            environment=environment,
            directory=folder,
            playbook=_playbook(watch, folder / "project"),
            inventory=inventory(self._inherited, environment.python, folder / "inventory/hosts"),
            timeout=assignment["attempt"]["playTimeout"],
            variables={
                "KUBECONFIG": kubeconfig,
                "K8S_AUTH_KUBECONFIG": kubeconfig,
                "KUBECACHEDIR": str(private / "cache"),
                EXCHANGE_VARIABLE: str(private),
            },
            arguments=tuple(watch["arguments"]),
            verbosity=watch["verbosity"],
            artifacts=artifacts,
        )
        with self._proxy.open(session) as config:
            write_private(Path(kubeconfig), json.dumps(config))
            outcome = self._engine.run(play, record.add_event, stop)
        if watch["debugLogs"]:
            with suppress(OSError):
                text = (artifacts / "stdout").read_text(errors="replace")
                log.info("Output:\n%s", output.clean(text), extra={"run": run})
        return _result(outcome, play, record, Exchange(private), output)

    def _session(self, assignment: WatchAssignment) -> Session:
        watch, attempt = assignment["watch"], assignment["attempt"]
        known = None if watch["knownDependents"] is None else set(watch["knownDependents"])

        def report(kind: Kind, namespace: str) -> bool:
            return self._liaison.report_dependent(attempt["id"], kind, namespace)

        return Session(
            id_of(watch["object"]) if watch["injectOwner"] else None, known, report, attempt["playTimeout"]
        )


def inventory(inherited: Mapping[str, str], own_python: Path, hosts: Path) -> str:
    if given := inherited.get("ANSIBLE_INVENTORY"):
        return str(Path(given).absolute())
    # The environment for watches stands in for our own virtual environment, but not for another.
    other = inherited.get("VIRTUAL_ENV")
    is_other = other and os.path.realpath(other) != os.path.realpath(sys.prefix)
    python = shlex.quote(f"{other}/bin/python3" if is_other else str(own_python))
    hosts.write_text(f"localhost ansible_connection=local ansible_python_interpreter={python}\n")
    return str(hosts)


def _playbook(watch: WatchPlay, project: Path) -> str:
    if watch["type"] == "playbook":
        return watch["path"]
    # Ansible looks beside the playbook first. A roles path of its own would cost each role a warm process.
    (project / "roles").unlink(missing_ok=True)
    (project / "roles").symlink_to(Path(watch["path"]).parent)
    (project / "main.json").write_text(
        json.dumps([{"hosts": "localhost", "roles": [Path(watch["path"]).name]}])
    )
    return "main.json"


def _result(
    outcome: Outcome, play: Play, record: ReconcileRecord, exchange: Exchange, output: PlayOutput
) -> Result | None:
    if outcome.status == "canceled":
        return None
    if outcome.status == "successful":
        return Result(rc=0, status="successful", ansibleRun=dict(record.summary()))
    if outcome.rc == _NOT_STARTED:
        return Result(rc=outcome.rc, status="failed", statusMessage=error_in(output.tail(), outcome.rc))
    if outcome.status == "timeout":
        message = f"The play timed out: it was ended at its timeout of {play.timeout:g}s"
    else:
        message = record.failure(exchange.rescued_tasks()) or error_in(output.tail(), outcome.rc)
    message = output.masker.text(message)[:_LONGEST_MESSAGE]
    return Result(rc=outcome.rc, status="failed", statusMessage=message, ansibleRun=dict(record.summary()))
