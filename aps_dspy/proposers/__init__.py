"""Step 1, the prompt database: cluster the inputs, then have an LM write prompts for each cluster."""
