"""Presentation of results: tables, exports, plots, overlays and the offline review page."""
