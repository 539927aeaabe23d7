"""The user's program: copying it, and reading its signatures."""
