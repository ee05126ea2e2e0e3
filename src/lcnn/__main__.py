"""Entry point for `python -m lcnn`."""

from lcnn.cli.main import run

raise SystemExit(run())
