"""Helpers for files, errors, threads, memory and video that depend on no other subpackage."""
