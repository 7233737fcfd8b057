"""Development tools. No package imports them."""
