"""Delivers the engine's alerts to people, and sends the heartbeat."""
