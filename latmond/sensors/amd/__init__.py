"""Sensors of AMD's GPUs and NPUs on Linux."""
