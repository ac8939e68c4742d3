"""`latmond demo`: a real load, a real leak and a stand-in's lost cache, with a daemon to catch them."""
