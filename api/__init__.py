"""The HTTP API: the runner protocol, callbacks and health."""
