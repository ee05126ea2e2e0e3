"""Comparison of new rows with the summary of the training rows."""
