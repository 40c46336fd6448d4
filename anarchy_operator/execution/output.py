"""The masked text that a play has printed, for live logs and for the result."""

import re
import threading

from anarchy_operator.resources.masking import Masker

_KEPT = 256 * 1024
_TAIL = 32 * 1024
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n|$)")
_ERROR_START = re.compile(r"^(?:\[ERROR\]:|ERROR!) *", re.MULTILINE)
_ERROR_LENGTH = 2000
# The exit codes with which Ansible reports an error, rather than dying of something.
_ERROR_CODES = (1, 2, 4, 5, 250, 255)


class PlayOutput:
    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self._lock = threading.Lock()
        self._pieces: list[str] = []
        self._start = 0
        self._end = 0

    @property
    def length(self) -> int:
        """Of all that was written, kept or not."""
        return self._end

    def clean(self, text: str) -> str:
        return self.masker.text(_TERMINAL_CODES.sub("", text))

    def write_line(self, text: str) -> None:
        """Add whole lines: a secret that is split between two calls would not be masked."""
        line = self.clean(text) + "\n"
        with self._lock:
            self._pieces.append(line)
            self._end += len(line)
            if self._end - self._start > 2 * _KEPT:
                self._compact()

    def since(self, offset: int) -> tuple[int, str]:
        """The text from `offset` on and where it starts, which is later if the reader fell far behind."""
        with self._lock:
            if offset >= self._end:
                return offset, ""
            text = self._compact()
            start = max(offset, self._start)
            return start, text[start - self._start :]

    def tail(self) -> str:
        with self._lock:
            return self._compact()[-_TAIL:]

    def _compact(self) -> str:
        text = "".join(self._pieces)[-_KEPT:]
        self._pieces, self._start = [text], self._end - len(text)
        return text


def error_in(text: str, exit_code: int) -> str:
    """The cause of a failure that no task had, such as a missing role or a crash."""
    starts = [match.end() for match in _ERROR_START.finditer(text)]
    if starts and exit_code in _ERROR_CODES:
        return text[starts[-1] :].strip().split("\n\n")[0][:_ERROR_LENGTH]
    return f"Ansible ended with exit code {exit_code}: {text[-_ERROR_LENGTH:].strip() or 'no output'}"
