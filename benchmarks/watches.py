"""An Operator SDK role of one `kubernetes.core.k8s` task, against *cold*: one plain run of that task.

python -m benchmarks.watches
"""

import statistics
import threading
import time
from collections.abc import Iterator

from anarchy_operator.kube.informer import Informer
from anarchy_operator.kube.loops import Loops
from benchmarks import engine
from benchmarks.figures import Figure
from benchmarks.rig import control_plane, cpu_seconds
from tests.support.space import name_of
from tests.watches.sites import Site, is_true

_ROLE = """
- kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: "{{ ansible_operator_meta.name }}", namespace: "{{ ansible_operator_meta.namespace }}"}
      data: {color: "{{ color }}"}
"""
_SAMPLES = 15
_BURST = 30
# The first plays teach the warm process what to import.
_WARM_UP = 3


class _Stopwatch:
    """Times objects from their creation to `Successful`. It watches, so it adds no requests."""

    def __init__(self, site: Site, loops: Loops) -> None:
        self._site = site
        self._changed = threading.Condition()
        self._informer = Informer(site.client, site.kinds["Widget"], site.namespace)
        self._informer.subscribe(self._wake)
        self._informer.start(loops)
        self._informer.synced.wait()

    def time(self, count: int) -> float:
        began = time.monotonic()
        for name in [name_of(self._site.create("Widget", {"color": "green"})) for _ in range(count)]:
            with self._changed:
                if not self._changed.wait_for(
                    lambda n=name: is_true(self._informer.get(n) or {}, "Successful"), 120
                ):
                    raise TimeoutError(f"{name} did not succeed:\n{self._site.operator.log[-4000:]}")
        return time.monotonic() - began

    def _wake(self, *_: object) -> None:
        with self._changed:
            self._changed.notify_all()


def watches() -> Iterator[Figure]:
    """With upstream's defaults, and without gathering facts, as in a scaffolded Deployment and in *cold*."""
    with control_plane() as plane, Site(plane, plane.directory / "site") as site:
        cold = engine.cold(engine.K8S_PLAYBOOK, kubeconfig=plane.kubeconfig)
        (site.project / "roles/widget/tasks").mkdir(parents=True)
        (site.project / "roles/widget/tasks/main.yml").write_text(_ROLE)
        site.watch("- {group: GROUP, version: v1, kind: Widget, role: widget}")
        operator, loops = site.start(site.grant(("", "configmaps"))), Loops()
        try:
            stopwatch = _Stopwatch(site, loops)
            latency = statistics.median([stopwatch.time(1) for _ in range(_WARM_UP + _SAMPLES)][_WARM_UP:])
            before = cpu_seconds(operator.processes())
            each = stopwatch.time(_BURST) / _BURST
            cpu = (cpu_seconds(operator.processes()) - before) / _BURST
        finally:
            loops.stop()
    basis = f"cold {cold.seconds:.2f} s"
    yield Figure(
        "Watches: creation to Successful",
        cold.seconds / latency,
        "per cold",
        f"{latency:.3f} s, {basis}",
        at_least=8,
    )
    yield Figure(
        f"Watches: reconciles of {_BURST} new objects",
        cold.seconds / each,
        "per cold",
        f"{1 / each:.1f} a second, {basis}",
        at_least=15,
    )
    yield Figure(
        "Watches: CPU time of a reconcile",
        cold.cpu_seconds / cpu,
        "per cold",
        f"{cpu:.3f} s, cold {cold.cpu_seconds:.2f} s",
    )


if __name__ == "__main__":
    for figure in watches():
        print(figure)
