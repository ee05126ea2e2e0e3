"""Features that combine a row's cells, selected by screening against a first model's residuals."""
