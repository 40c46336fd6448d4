"""Has a project's objects played again, after its author has changed what they play."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from anarchy_operator.insight import steering
from anarchy_operator.insight.reading import read_state
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import NotFound
from anarchy_operator.local.managed import failure_of, watched_objects
from anarchy_operator.local.project import Project
from anarchy_operator.resources.subject import Subject
from anarchy_operator.watches.config import Watch


def ansible_files(project: Project, watches: Sequence[Watch]) -> Iterator[Path]:
    """Without what editors and Python leave beside them."""
    contents = [each.content for each in watches] + [
        each.finalizer.content for each in watches if each.finalizer
    ]
    for root in {
        project.home / "roles",
        project.home / "playbooks",
        *(each.path for each in contents if each),
    }:
        if root.is_file():
            yield root
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = filter(_is_content, subfolders)
            yield from (Path(folder, name) for name in names if _is_content(name))


def retry_failing_subjects(client: KubeClient, project: Project) -> Iterator[str]:
    """Yields a sentence for each."""
    for raw in client.list(project.domain.subjects, client.namespace):
        with suppress(steering.NothingToDo, NotFound):
            if failure_of(raw):
                yield steering.retry(client, read_state(client, Subject(project.domain, raw)))


def rerun_watched_objects(client: KubeClient, project: Project, watches: Sequence[Watch]) -> Iterator[str]:
    """Yields a sentence for each."""
    for kind, obj in watched_objects(client, watches):
        with suppress(steering.NothingToDo, NotFound):
            yield steering.rerun(client, project.domain, kind, obj)


def _is_content(name: str) -> bool:
    return not (name.startswith((".", "#")) or name.endswith("~") or name == "__pycache__")
