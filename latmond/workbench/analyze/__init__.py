"""`latmond analyze`: the detectors, over the owner's own files."""
