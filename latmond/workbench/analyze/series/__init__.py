"""Readers for the recorded series that `latmond analyze` takes."""
