"""Model comparisons and cross-validation."""
