"""Conversion between fitted estimators and the contents of a model file."""
