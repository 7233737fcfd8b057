"""The web app for checking and correcting a table's contours. See docs/review.md."""
