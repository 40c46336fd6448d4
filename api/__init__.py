"""The HTTP API: the runner protocol, callbacks, live logs, health, metrics and the dashboard."""
