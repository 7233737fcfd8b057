"""Overlap, distance, image quality and contour shape metrics."""
