"""Running variants on inputs, to fill an outcome table."""
