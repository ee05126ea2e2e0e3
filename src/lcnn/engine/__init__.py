"""The trainer and the forward pass for dense networks."""
