"""Generators that derive additional network inputs from the encoded inputs."""
