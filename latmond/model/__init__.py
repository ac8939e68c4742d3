"""The frozen types that all other packages exchange."""
