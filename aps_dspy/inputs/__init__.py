"""An input as selection sees it: its text, its features, and which inputs are alike."""
