"""The HTTP server: routes, TLS and passwords."""
