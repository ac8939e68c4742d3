"""Which processes hold memory and use the CPU, and what they are called."""
