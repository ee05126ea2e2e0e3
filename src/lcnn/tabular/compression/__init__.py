"""Compression of a fitted model into one small network, by distillation and pruning."""
