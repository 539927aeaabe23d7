"""How to divide a labelling budget between prompts and inputs."""


def prompt_count(runs: int) -> int:
    """How many prompts to try, the user's own included: 5 for 300 runs, 7 for 1,000 and 9 for 3,000.

    On recorded tables a few prompts find most of the gain, and choosing among them needs many inputs.
    """
    return max(min(round(1.2 * runs**0.25), runs // 12, 16), 2)
