"""Tongue tracking: from frames to contours."""
