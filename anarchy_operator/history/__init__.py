"""The history database: what was played, kept for people long after Kubernetes has dropped it.

It is written behind the work, and no decision reads it. Nothing here is imported unless
`ANARCHY_HISTORY_URL` is set.
"""
