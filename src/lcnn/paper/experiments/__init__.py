"""The experiments, each a module that implements `runner.reproduction.Experiment`."""
