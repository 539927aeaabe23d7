"""The compiled program, its run on one input, and its file."""
