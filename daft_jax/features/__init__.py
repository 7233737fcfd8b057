"""Per-frame feature vectors, and measures of their quality."""
