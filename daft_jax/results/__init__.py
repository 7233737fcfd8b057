"""Stored results, with their journal of corrections, markings and migration."""
