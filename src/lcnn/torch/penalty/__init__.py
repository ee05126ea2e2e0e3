"""The complexity penalty for any PyTorch module, computed with forward hooks."""
