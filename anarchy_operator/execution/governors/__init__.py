"""What the play of a governor's handler is given."""
