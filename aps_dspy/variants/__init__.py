"""A variant is one way to run the user's program on an input."""
