"""Turns inputs into snapshots and events. It does no I/O and reads no clock."""
