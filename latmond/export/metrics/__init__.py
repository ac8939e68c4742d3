"""The table of metrics, and its encoding for Prometheus."""
