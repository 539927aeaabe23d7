import time
from typing import Any

import dspy

from aps_dspy.baselines import FixedPrompt, Original
from aps_dspy.cli.show import shown
from aps_dspy.cli.source import plain_student
from aps_dspy.cli.terminal import say
from aps_dspy.comparison import Comparison
from aps_dspy.data import synthetic_examples, synthetic_match
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.models.local import DEFAULT_MODEL, local_lm
from aps_dspy.optimizer.aps import APS
from aps_dspy.proposers.database import Database

SOLVER = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPLY_TOKENS = 20
PROMPT_TOKENS = 40
PROMPT_TEMPERATURE = 0.2  # One prompt for each kind needs no variety, and a small model rambles.
MAX_CALLS = 300
TEST_INPUTS = 60
ONE_PROMPT_A_KIND = Database(clusters=4, prompts_per_cluster=1)


def demo_command(
    *,
    model: str = SOLVER,
    prompt_model: str = DEFAULT_MODEL,
    max_calls: int = MAX_CALLS,
    limit: int = TEST_INPUTS,
) -> None:
    """Watch APS work on a synthetic workload, with local models and no key.

    Parameters
    ----------
    model
        The Hugging Face model that answers.
    prompt_model
        The one that writes prompts.
    max_calls
        The cap for compiling.
    limit
        How many unseen inputs to test on, of 120.
    """
    started = time.monotonic()
    say("The synthetic workload mixes dates, cities, reviews and e-mail addresses. No input says what to do.")
    say(f"{prompt_model} writes the prompts and {model} answers.")
    settings: dict[str, Any] = {
        "metric": synthetic_match,
        "max_calls": max_calls,
        "prompt_model": local_lm(prompt_model, max_tokens=PROMPT_TOKENS, temperature=PROMPT_TEMPERATURE),
        "database": ONE_PROMPT_A_KIND,
    }
    methods = {
        "APS": APS(**settings),
        "best fixed": FixedPrompt(**settings),
        "original": Original(metric=synthetic_match),
    }
    with (
        dspy.context(lm=local_lm(model, max_tokens=REPLY_TOKENS), adapter=PlainAdapter(), num_threads=32),
    ):
        comparison = Comparison(methods=methods, metric=synthetic_match, progress=say)
        train, test = synthetic_examples("train"), synthetic_examples("test")[:limit]
        results = comparison.run(plain_student(["question"]), trainset=train, testset=test)

    aps = results.trials[0]
    print("\nPrompts:", *(f"  {shown(prompt)}" for prompt in aps.prompts), sep="\n")
    print(f"\nOn the training inputs: {aps.verdict}\n\nSome unseen inputs, and the replies under APS:")
    for item, reply, outcome in list(zip(results.items, aps.replies, aps.outcomes, strict=True))[:8]:
        print(f"  {'right' if outcome.score else 'wrong'}  {item.input} -> {reply!r}")
    print(
        f"\nOn all {len(test)} unseen inputs: {results}\n\nIt took {time.monotonic() - started:.0f} seconds."
    )
