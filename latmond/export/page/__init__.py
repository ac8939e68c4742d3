"""The status page, as HTML and SVG made on the server."""
