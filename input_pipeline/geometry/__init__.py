"""Curves, views, fans and scanlines."""
