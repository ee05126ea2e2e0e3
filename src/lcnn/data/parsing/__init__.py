"""Parsers for numbers, dates and categories that are written as text."""
