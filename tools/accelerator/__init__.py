"""The checks, timings and worker processes of tools/accelerator_check.py."""
