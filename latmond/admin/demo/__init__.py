"""`latmond demo`: a real load and a real leak, with a daemon to catch them."""
