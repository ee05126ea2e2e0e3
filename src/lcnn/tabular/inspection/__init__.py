"""Analysis of a fitted tabular model on labeled data."""
