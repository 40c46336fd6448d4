"""The runner's side of Operator SDK projects."""
