"""Conversion of files and in-memory tables into the arrays that a network reads."""
