"""Finds LLM servers, asks them what they are doing, and probes them. This runs on the daemon's loop."""
