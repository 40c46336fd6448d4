"""Pure decisions about runner pools: no I/O and no clock."""
