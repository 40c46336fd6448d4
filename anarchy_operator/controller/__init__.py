"""The operator process: its start-up checks, election and metrics. It wires the other packages together."""
