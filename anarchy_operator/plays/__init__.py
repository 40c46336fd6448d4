"""What every play shares, whether a governor or a watch asked for it."""
