"""Tells a slowdown from noise in a series of latencies."""
