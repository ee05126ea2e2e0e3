"""The configuration and fitting of a single network."""
