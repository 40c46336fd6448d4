"""A real Kubernetes control plane on this machine, for tests, `anarchy demo` and `anarchy dev`."""


class LocalError(Exception):
    """Something on this machine did not work. The message is written for the user."""
