"""Finds a server's log and follows it. All of it may block, so the daemon calls it from a thread."""
