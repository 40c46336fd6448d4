"""The runner's settings, from environment variables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlsplit

from anarchy_operator.logs import LOG_LEVELS, LogFormat
from anarchy_operator.resources.domain import DEFAULT_DOMAIN
from anarchy_operator.resources.times import parse_interval

T = TypeVar("T")

_ENGINES: tuple[Literal["warm", "stock"], ...] = ("warm", "stock")
_LOG_FORMATS: tuple[LogFormat, ...] = ("text", "json")
_MOST_SLOTS = 1000


class SettingError(Exception):
    """The runner cannot start as it is configured."""


@dataclass(frozen=True)
class Identity:
    """Where the operator is, and who this runner is to it."""

    url: str
    runner: str
    pod: str
    token: str = field(repr=False)

    def authorization(self, token: str) -> str:
        return f"Bearer {self.runner}:{self.pod}:{token}"


@dataclass(frozen=True)
class Settings:
    identity: Identity
    domain: str
    # None leaves it to the container's limits.
    slots: int | None
    engine: Literal["warm", "stock"]
    drain_timeout: float
    poll_timeout: float
    log_level: str
    log_format: LogFormat
    scratch: Path | None
    cache: Path | None
    parent: int | None


def read_settings(environ: Mapping[str, str]) -> Settings:
    def optional(name: str, parse: Callable[[str], T], default: str = "") -> T | None:
        return required(name, parse, default) if environ.get(name, "").strip() or default else None

    def required(name: str, parse: Callable[[str], T], default: str = "") -> T:
        text = environ.get(name, "").strip() or default.strip()
        if not text:
            raise SettingError(f"{name} must be set")
        try:
            return parse(text)
        except ValueError as error:
            raise SettingError(f"{name}: {error}") from None

    return Settings(
        identity=Identity(
            url=required("ANARCHY_URL", _url),
            runner=required("RUNNER_NAME", _header_word),
            pod=required("POD_NAME", _header_word, environ.get("HOSTNAME", "")),
            token=required("RUNNER_TOKEN", _header_word),
        ),
        domain=required("ANARCHY_DOMAIN", str, DEFAULT_DOMAIN),
        slots=optional("RUNNER_CONCURRENCY", _whole_number(_MOST_SLOTS)),
        engine=required("ANARCHY_ENGINE", _one_of(_ENGINES), "warm"),
        drain_timeout=required("DRAIN_TIMEOUT", parse_interval, "5m").total_seconds(),
        poll_timeout=required("POLL_TIMEOUT", parse_interval, "30s").total_seconds(),
        log_level=required("LOG_LEVEL", _one_of(LOG_LEVELS), "INFO"),
        log_format=required("LOG_FORMAT", _one_of(_LOG_FORMATS), "text"),
        scratch=optional("ANARCHY_SCRATCH_DIR", _folder),
        cache=optional("ANARCHY_CACHE_DIR", _folder),
        parent=optional("RUNNER_PARENT_PID", _whole_number(2**22)),
    )


def inherited_variables(environ: Mapping[str, str], token: str) -> dict[str, str]:
    """The runner's environment as plays get it: without the pool's token, under any name."""
    return {
        name: value
        for name, value in environ.items()
        if name != "RUNNER_PARENT_PID" and value.strip() != token
    }


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL like http://anarchy:5000")
    return text.rstrip("/")


def _header_word(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("only printable ASCII characters are allowed")
    return text


def _folder(text: str) -> Path:
    if ":" in text:
        raise ValueError(f"{text!r} has a colon, which Ansible's search paths cannot hold")
    return Path(text).absolute()


def _whole_number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"{text!r} is not a whole number from 1 to {most}")
        return int(text)

    return parse


def _one_of(choices: tuple[T, ...]) -> Callable[[str], T]:
    def parse(text: str) -> T:
        for choice in choices:
            if str(choice).lower() == text.lower():
                return choice
        raise ValueError(f"{text!r} is not one of {', '.join(map(str, choices))}")

    return parse
