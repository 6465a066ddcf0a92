"""Examples, which are not installed. Run them from the repository's root."""
