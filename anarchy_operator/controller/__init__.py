"""The operator's loops: they read caches, ask `lifecycle` what to do, and do it."""
