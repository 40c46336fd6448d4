"""The duties of PID 1, in a process of their own so that reaping never steals a child's exit code."""

import os
import signal

_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}


def fork_under_init() -> None:
    """Return in a child. The caller stays behind to reap orphans and pass on signals, and exits with it."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.fork()
    if child == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        if (received := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(child, received)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
