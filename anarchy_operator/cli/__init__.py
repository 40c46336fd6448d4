"""The `anarchy` command: one module for each group of commands."""
