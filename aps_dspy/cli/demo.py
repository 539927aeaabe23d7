"""`aps demo`."""

import time

import dspy

from aps_dspy.baselines import Original
from aps_dspy.cli.terminal import say
from aps_dspy.comparison import Comparison
from aps_dspy.data.sources import plain_student
from aps_dspy.data.synthetic import synthetic_examples, synthetic_match
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.models.local import local_lm
from aps_dspy.optimizer.aps import APS

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPLY_TOKENS = 12
PROMPT_TOKENS = 60
MAX_CALLS = 300
TEST_INPUTS = 60
SHOWN_INPUTS = 8


def demo_command(
    *, model: str = MODEL, max_calls: int = MAX_CALLS, limit: int = TEST_INPUTS, seed: int = 0
) -> None:
    """Watch APS work on a synthetic workload, with a local model and no key.

    Args:
        model: The Hugging Face model that answers and writes prompts.
        max_calls: The cap for compiling.
        limit: How many unseen inputs to test on, of 120.
        seed: For sampling, clustering and folds.
    """
    started = time.monotonic()
    say("The synthetic workload mixes dates, cities, reviews and e-mail addresses. No input says what to do.")
    lm = local_lm(model, max_tokens=REPLY_TOKENS, reasoning_effort="none")
    aps = APS(metric=synthetic_match, max_calls=max_calls, prompt_model=lm.copy(max_tokens=PROMPT_TOKENS))
    methods = {"APS": aps, "original": Original(metric=synthetic_match)}
    with dspy.context(lm=lm, adapter=PlainAdapter()):
        comparison = Comparison(methods=methods, metric=synthetic_match, seeds=(seed,), progress=say)
        train, test = synthetic_examples("train"), synthetic_examples("test")[:limit]
        results = comparison.run(plain_student(["question"]), trainset=train, testset=test)

    trial = results.trials[0]
    print("\nVariants:", *(f"  {text or 'the original'!r}" for text in trial.prompts), sep="\n")
    print(f"\nOn the training inputs: {trial.verdict}\n\nSome unseen inputs, and the replies under APS:")
    for item, reply, outcome in zip(
        results.items[:SHOWN_INPUTS], trial.replies, trial.outcomes, strict=False
    ):
        print(f"  {'right' if outcome.score else 'wrong'}  {item.input} -> {reply!r}")
    print(f"\nOn all {len(test)} unseen inputs: {results}")
    print(f"\nIt took {time.monotonic() - started:.0f} seconds.")
