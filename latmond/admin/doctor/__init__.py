"""`latmond doctor`: what this host offers, and the fix for what is missing."""
