"""The cross-validated search and the construction of its ensemble."""
