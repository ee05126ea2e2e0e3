"""The plots of the report, as functions that draw on Matplotlib axes."""
