"""Calibration, generalization bounds and certificates, as functions of arrays."""
