"""A play, as the runner describes it to a supervisor."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    python: str
    directory: str
    playbook: str
    timeout: float
    # The whole environment.
    variables: dict[str, str]
    arguments: list[str] = field(default_factory=list)
    verbosity: int = 0
    inventory: str | None = None
    artifacts: str | None = None
