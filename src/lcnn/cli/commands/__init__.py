"""One module per command. Each imports its dependencies lazily, so `--help` stays fast."""
