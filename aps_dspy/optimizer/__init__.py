"""`APS`, and the base that it shares with the baselines."""
