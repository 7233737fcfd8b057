"""The cases, runners and reporting of tools/benchmark.py."""
