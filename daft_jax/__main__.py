"""Runs the `daft-jax` command as `python -m daft_jax`."""

from daft_jax.cli import run_process

run_process()
