"""Who plays the runs: AnarchyRunners, their tokens and pods, and the all-in-one child."""
