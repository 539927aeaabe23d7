"""Step 2's data: the table of what each prompt did on each input, and the runner that fills it."""
