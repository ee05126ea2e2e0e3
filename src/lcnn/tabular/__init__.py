"""Classifiers for tables."""
