"""Simulated outcomes, for testing the logic of selection."""

import numpy as np

from aps_dspy import LinearEvaluator, Outcome, OutcomeTable, Variant

WORDS = LinearEvaluator(features="words", loss="regression")
EASY, HARD = "Name the colour of object {}.", "Prove theorem number {} from the axioms."


def simulated(easy, hard=None, dollars=None, inputs=300, seed=0):
    """Each variant's chance on easy and on hard inputs, of which there is one in four. Wrong answers differ.

    With `dollars` the variants after the original are models, and otherwise prompts.
    """
    rng, texts, rows = np.random.default_rng(seed), [], []
    for i in range(inputs):
        is_hard = i % 4 == 0
        texts.append((HARD if is_hard else EASY).format(rng.integers(10**7, 10**8)))
        right = rng.random(len(easy)) < (hard if is_hard and hard else easy)
        rows.append(
            [
                Outcome(
                    float(ok), str(100 * i + (0 if ok else j + 1)), 10, 10, dollars=dollars and dollars[j]
                )
                for j, ok in enumerate(right)
            ]
        )
    others = [Variant(model=f"m{j}") if dollars else Variant(prompt=f"p{j}") for j in range(1, len(easy))]
    return OutcomeTable(texts, rows=rows, variants=[Variant(), *others])


def changed(table, change):
    """The table with `change(row number, column, outcome)` in place of each outcome."""
    rows = [[change(i, j, cell) for j, cell in enumerate(row)] for i, row in enumerate(table.rows)]
    return OutcomeTable(table.inputs, rows=rows, variants=table.variants)


def drive(cascade, answers):
    while batch := cascade.next():
        for variant in batch:
            cascade.record(variant, answers[variant])
    return cascade


ENGLISH = ("Who won the football match on day {}?", "How long should I bake loaf number {}?")


def table(kinds=ENGLISH, good=1.0, bad=0.0, missing=0.0, padding=""):
    rng = np.random.default_rng(0)
    rows = [
        [Outcome(None if rng.random() < missing else good if i % 2 == j else bad) for j in range(2)]
        for i in range(40)
    ]
    return OutcomeTable([padding + kinds[i % 2].format(i) for i in range(40)], ["sport", "food"], rows)


def picks(scorer, kinds=ENGLISH, padding=""):
    return scorer.score([padding + kind.format(777) for kind in kinds]).argmax(axis=1).tolist()
