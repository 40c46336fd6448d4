"""Runs through the whole all-in-one operator: latency, throughput and memory."""

import time
from collections.abc import Iterator

from benchmarks import engine, rig
from benchmarks.figures import Figure
from tests.support.space import SUBJECTS, Space

THREE_TASKS = """
subjectEventHandlers:
  create:
    tasks:
      - set_fact: {answer: "{{ 6 * 7 }}"}
      - assert: {that: answer | int == 42}
      - anarchy_subject_update: {status: {answer: "{{ answer }}"}}
"""


def plays() -> Iterator[Figure]:
    with rig.control_plane() as plane:
        for row in engine.compare(plane.kubeconfig):
            basis = f"cold {row.cold.seconds:.3f} s, warm {row.warm.seconds:.3f} s"
            yield Figure(f"A play of {row.name}", row.speedup, "per cold", basis, at_least=row.target)


def runs() -> Iterator[Figure]:
    with rig.control_plane() as plane:
        cold = engine.cold().seconds
        with rig.installation(plane) as installation:
            space, operator = installation.space, installation.start().wait_until_leading()
            rig.wait_until_quiet(operator)
            latency = rig.provision_latency(space)
            basis = f"{latency:.3f} s, cold {cold:.3f} s"
            yield Figure("Create to the action's status update", latency / cold, "cold", basis, at_most=0.3)

            seconds = _play_subjects(space, 100)
            basis = f"{100 / seconds:.1f} a second"
            yield Figure("100 new subjects", 100 / seconds * cold, "runs per cold", basis, at_least=6)

            rig.wait_until_quiet(operator)
            yield Figure("Idle pod after those", rig.pss(operator.processes()), "MiB", at_most=200)


def memory() -> Iterator[Figure]:
    with rig.control_plane() as plane, rig.installation(plane) as installation:
        operator = installation.start().wait_until_leading()
        sizes = []
        for batches in (2, 18):
            for _ in range(batches):
                _play_subjects(installation.space, 100, then_delete=True)
            rig.wait_until_quiet(operator)
            sizes.append(rig.pss(operator.processes()))
        basis = f"{sizes[1]:.0f} MiB against {sizes[0]:.0f} MiB"
        yield Figure("Memory after 2,000 runs against 200", sizes[1] / sizes[0], "times", basis, at_most=1.1)


def _play_subjects(space: Space, count: int, *, then_delete: bool = False) -> float:
    """Seconds from the first subject's creation until all are Ready."""
    governor = space.governor(THREE_TASKS)
    with rig.Onlooker(space, rig.is_ready) as onlooker:
        began = time.monotonic()
        names = [space.subject(governor) for _ in range(count)]
        seconds = onlooker.wait(names) - began
    if then_delete:
        for name in names:
            space.delete(SUBJECTS, name)
    return seconds
