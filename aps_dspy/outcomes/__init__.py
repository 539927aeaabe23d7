"""The outcome table, as plain data."""
