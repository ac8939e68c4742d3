"""Sensors of the machine as a whole: memory, CPU, pressure and power."""
