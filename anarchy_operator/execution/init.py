"""The duties of PID 1, in a process of their own so that reaping never steals a child's exit code.

That process runs this file in a bare Python, which takes a fraction of the memory of a fork.
"""

import os
import signal
import sys

_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}
_AWAITED = {*_STOPPING, signal.SIGHUP, signal.SIGCHLD}


def fork_under_init(*, restart_if_killed: bool = False) -> None:
    """Return in a child. The caller stays behind to reap orphans and pass on signals, and exits with it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if child := os.fork():
        restart = sys.orig_argv[1:] if restart_if_killed else []
        os.execv(sys.executable, [sys.executable, "-I", "-S", __file__, str(child), *restart])
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stay_behind(child: int, restart: list[str]) -> None:
    """`restart` is the arguments with which to start Python again if the child is killed."""
    code, was_stopped = _wait_for(child)
    if code >= 0 or was_stopped or signal.sigpending() & _STOPPING or not restart:
        sys.exit(code if code >= 0 else 128 - code)
    print(f"Process {child} was killed by signal {-code}. Starting again", file=sys.stderr, flush=True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
    os.execv(sys.executable, [sys.executable, *restart])


def _wait_for(child: int) -> tuple[int, bool]:
    """Its exit code, negative for a signal, and whether it was told to stop."""
    was_stopped = False
    while True:
        if (received := signal.sigwait(_AWAITED)) != signal.SIGCHLD:
            was_stopped |= received in _STOPPING
            os.kill(child, received)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1]), was_stopped


if __name__ == "__main__":
    _stay_behind(int(sys.argv[1]), sys.argv[2:])
