"""One mode's run: users and faults keep pace with each other, so that every fault meets work."""

import contextlib
import random
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.chaos import checker, faults, governors
from tests.chaos.stage import OutOfTime, Stage
from tests.chaos.user import User

MODES = ("all-in-one", "scaled-out")
_USERS_AT_ONCE = 20
_FAULTS_AT_ONCE = 3
_FAULT_GAP = 1.0


@dataclass(frozen=True)
class Plan:
    """The counts are for each mode."""

    seed: int
    subjects: int
    faults: int
    time_limit: float
    kinds: tuple[str, ...] = tuple(faults.WEIGHTS)
    stretch: float = 1
    lose_a_callback: bool = False


@dataclass(frozen=True)
class Outcome:
    mode: str
    seconds: float
    struck: Counter[str]
    plays: list
    ledger: checker.Ledger

    @property
    def violations(self):
        return checker.check(self.plays, self.ledger)

    def problems(self, plan):
        """A run that did less than was planned has not passed either."""
        found = [f"broke '{invariant}': {detail}" for invariant, detail in self.violations]
        subjects, struck = len(self.ledger.subjects), self.struck.total()
        if subjects < plan.subjects or struck < plan.faults:
            found.append(f"time ran out after {subjects} subjects and {struck} faults")
        return found


def run_modes(control_plane, directory, plan, modes=MODES):
    """Side by side, in a namespace each."""
    stages = [Stage(control_plane, directory / mode, mode, plan.stretch) for mode in modes]
    with ThreadPoolExecutor() as pool:
        try:
            return list(pool.map(lambda stage: _Campaign(stage, plan).run(), stages))
        finally:
            for stage in stages:
                stage.closing.set()


class _Campaign:
    def __init__(self, stage, plan):
        self._stage = stage
        self._plan = plan
        self._dice = random.Random(f"{plan.seed}/{stage.mode}")
        self._saboteur = faults.Saboteur(stage)
        self._to_strike = deque(faults.schedule(self._dice, plan.faults, plan.kinds))
        self._struck = []
        self._next_fault_at = 0
        self._lives = []
        self._strikes = []

    def run(self):
        stage = self._stage
        with stage:
            stage.open()
            if self._plan.lose_a_callback:
                for proxy in stage.proxies.values():
                    proxy.lose_writes(match=lambda request: b'"name":"progress"' in request.body, times=1)
            started = time.monotonic()
            with ThreadPoolExecutor(_USERS_AT_ONCE + _FAULTS_AT_ONCE) as pool:
                try:
                    self._drive(pool, started + self._plan.time_limit)
                finally:
                    stage.closing.set()
            seconds = time.monotonic() - started
        self._forget_finished()
        return Outcome(stage.mode, seconds, Counter(self._struck), stage.journal.plays(), stage.ledger)

    def _drive(self, pool, deadline):
        plan, subjects = self._plan, self._stage.ledger.subjects
        while time.monotonic() < deadline and not self._stage.closing.wait(0.05):
            self._forget_finished()
            faults_left = self._to_strike or self._strikes
            if not (faults_left or self._lives or len(subjects) < plan.subjects):
                return
            progress = len(self._struck) / plan.faults if faults_left else 1
            due = min(plan.subjects, progress * plan.subjects + _USERS_AT_ONCE / 2)
            # More subjects than planned come only if faults would otherwise strike an idle operator.
            wanted = len(subjects) < due or (self._to_strike and len(self._lives) < 3)
            if wanted and len(self._lives) < _USERS_AT_ONCE:
                self._lives.append(pool.submit(self._new_user().live))
            elif self._to_strike and len(subjects) >= progress * plan.subjects and self._may_strike():
                self._next_fault_at = time.monotonic() + _FAULT_GAP
                self._strikes.append(pool.submit(self._strike, *self._to_strike.popleft()))

    def _may_strike(self):
        has_begun = bool(self._struck or self._stage.journal.plays())
        return has_begun and len(self._strikes) < _FAULTS_AT_ONCE and time.monotonic() >= self._next_fault_at

    def _forget_finished(self):
        for tasks in (self._lives, self._strikes):
            for task in [task for task in tasks if task.done()]:
                tasks.remove(task)
                task.result()

    def _new_user(self):
        subjects = self._stage.ledger.subjects
        governor = governors.NAMES[len(subjects) % len(governors.NAMES)]
        subjects.append(f"{governor}-{len(subjects):03}")
        work = self._dice.choice([0.2, 0.2, 0.2, 1, 2])
        # Some plays outlast their claim, or a pause could never make two overlap.
        if len(subjects) % 7 == 0:
            work = 3 * self._stage.seconds["CLAIM_TIMEOUT"]
        variables = {"account": self._dice.choice("ab"), "work": work}
        return User(self._stage, subjects[-1], governor, variables)

    def _strike(self, kind, seed):
        started = time.monotonic()
        with contextlib.suppress(OutOfTime):
            if self._saboteur.strike(kind, seed):
                self._struck.append(kind)
                self._stage.log(f"{kind} from {started:.2f} to {time.monotonic():.2f}")
            else:
                # It found no victim, so it does not count.
                self._to_strike.insert(min(3, len(self._to_strike)), (kind, seed + 1))
                self._next_fault_at = min(self._next_fault_at, time.monotonic() + _FAULT_GAP / 4)
