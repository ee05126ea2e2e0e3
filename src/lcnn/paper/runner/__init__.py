"""Settings, result storage and summary generation for the experiments."""
