"""Decision rules, scores and confidence intervals, shared by tables and images."""
