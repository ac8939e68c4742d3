"""Runs and supervises child processes, for whatever can hang or is heavy."""
