"""How to divide a labelling budget between prompts and inputs."""

from math import sqrt


def prompt_count(max_runs: int) -> int:
    """How many prompts, the user's own included, to try when `max_runs` program runs can be labelled."""
    return min(max(round(sqrt(max_runs) / 4), 2), 12)
