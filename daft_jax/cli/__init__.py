"""The `daft-jax` command line. Each command imports the library only when it runs."""

from daft_jax.cli.entry_point import build_parser, main, run_process

__all__ = ["build_parser", "main", "run_process"]
