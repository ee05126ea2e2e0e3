"""The `lcnn` command line interface."""
