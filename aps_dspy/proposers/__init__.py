"""Step 1: propose variants. An LM writes the paper's prompt database, and training examples become demos."""
