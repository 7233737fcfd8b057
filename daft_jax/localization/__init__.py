"""Localization of the tongue's region and orientation in a frame."""
