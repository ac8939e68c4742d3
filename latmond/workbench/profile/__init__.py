"""`latmond profile` and `latmond compare`."""
