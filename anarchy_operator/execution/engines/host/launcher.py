"""The one step in which the engines differ: how a forked process becomes `ansible-playbook`."""

import os
from collections.abc import Mapping

from ansible_runner import RunnerConfig

from anarchy_operator.execution.engines.host.messages import Request

_ANSIBLE_PLAYBOOK = (
    "import sys; sys.argv[0] = 'ansible-playbook'; from ansible.cli.playbook import main; main()"
)
# ansible-core imports this from cryptography, which would otherwise complain at the top of every log.
_QUIET = "ignore:DSA is deprecated"


class Launcher:
    """The stock engine. The warm one adds to it."""

    def obstacle(self, variables: Mapping[str, str]) -> str | None:
        """Why a play with these environment variables cannot be warm, if this launcher ever could."""
        return None

    def launch(self, request: Request, config: RunnerConfig) -> int:
        """Play in this process, and return the exit code."""
        python = request.python
        try:
            os.execve(
                python, [python, "-P", "-W", _QUIET, "-c", _ANSIBLE_PLAYBOOK, *config.command[1:]], config.env
            )
        except OSError as error:
            os.write(2, f"Ansible could not be started with {python}: {error.strerror}\n".encode())
            return 127

    def is_stale(self) -> bool:
        """Whether files that this process has loaded have changed since."""
        return False

    def learn(self) -> None:
        """Called in the host before and after each play."""
