"""Tells a leak from ordinary use in a series of memory sizes."""
