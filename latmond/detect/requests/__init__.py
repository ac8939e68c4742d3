"""Judges the owner's real requests to an LLM server."""
