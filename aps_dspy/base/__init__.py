"""Errors, frozen values and versioned files."""
