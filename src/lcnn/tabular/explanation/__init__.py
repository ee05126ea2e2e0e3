"""Shapley contributions of raw columns to predicted probabilities."""
