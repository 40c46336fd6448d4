"""What the operator and a runner say to each other over HTTP.

Everything marked optional is an addition to Anarchy v0.25's protocol, so a runner that knows none of it
still works. `docs/runner-protocol.md` describes the routes.
"""

from typing import Literal, NotRequired, TypedDict

from anarchy_operator.resources.kinds import Json

SLOT_HEADER = "X-Anarchy-Slot"
FEATURES_HEADER = "X-Anarchy-Features"
HEARTBEATS_FEATURE = "heartbeats"

VarLayer = Literal["governor", "handler", "subject", "action"]


class Attempt(TypedDict):
    """One try at a run. Times are in seconds."""

    id: str
    # Stands in for the pool's token in the play, and opens only this attempt's subject.
    token: str
    heartbeatInterval: float
    # The runner ends the play when it has not reached the operator for this long.
    claimTimeout: float
    playTimeout: float


class Assignment(TypedDict):
    """The answer to `GET /run`."""

    handler: Json
    governor: Json
    subject: Json
    run: Json
    action: NotRequired[Json]
    attempt: NotRequired[Attempt]
    # For each layer, the key paths within its vars at which a Secret's value stands.
    secretVars: NotRequired[dict[VarLayer, list[list[str]]]]


class Heartbeat(TypedDict):
    """The body of `POST /run/<name>/heartbeat`."""

    attempt: str
    # Masked output, and how many characters came before it, so that a repeated request adds nothing.
    log: NotRequired[str]
    logOffset: NotRequired[int]


class Result(TypedDict):
    """The `result` in `POST /run/<name>`, and in the run's status."""

    rc: int
    status: Literal["successful", "failed", "lost"]
    statusMessage: NotRequired[str]
    ansibleRun: NotRequired[Json]
    # The end of the play's masked output.
    output: NotRequired[str]
    continueAction: NotRequired[Json]
    finishAction: NotRequired[Json]
    deleteSubject: NotRequired[Json]
