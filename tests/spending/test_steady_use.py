"""Outcomes cost what the provider would charge once its prompt cache is warm."""

from os.path import commonprefix

import dspy
import numpy as np
import pytest

from aps_dspy import Comparison
from aps_dspy.baselines import Original
from aps_dspy.optimizer.run_folder import StoredOutcomes
from aps_dspy.program.answering import evaluate
from tests.fakes import ADD, MULTIPLY, Engine, aps, exact, examples, lm_of
from tests.server import text_of

GPT = "openai/gpt-5.6"
INPUT, READ, WRITE, OUTPUT = 5, 0.5, 6.25, 30
PREFIX = 4000  # Tokens.
RULES = f"{ADD} {MULTIPLY} " + "Obey. " * (PREFIX * 4 // 6)


class Cache:
    """A provider's prefix cache, in blocks of 1,000 tokens. The first `cold` uses of a prefix miss."""

    def __init__(self, server, cold=3, hits=lambda use: True, cost=False):
        self.server, self.cold, self.hits, self.cost = server, cold, hits, cost
        self.texts, self.bills = [], []
        server.amend = self

    def __call__(self, completion, request):
        text, usage = text_of(request), completion["usage"]
        size = usage["prompt_tokens"] // 1000 * 1000
        with self.server.lock:
            uses = sum(len(commonprefix([text, other])) >= 4 * size for other in self.texts)
            self.texts.append(text)
        read, written = (0, size) if uses < self.cold else (size * self.hits(uses), 0)
        plain = usage["prompt_tokens"] - read - written
        bill = (plain * INPUT + read * READ + written * WRITE + usage["completion_tokens"] * OUTPUT) / 1e6
        self.bills.append(bill)
        usage = usage | {"prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}}
        return completion | {"usage": usage | ({"cost": bill} if self.cost else {})}


def long_student():
    return dspy.Predict(dspy.Signature("question -> answer", RULES))


def warm_price(outcome):
    read = outcome.input_tokens
    return ((read - PREFIX) * INPUT + PREFIX * READ + outcome.output_tokens * OUTPUT) / 1e6


def answer(server, program=None, name=GPT, rows=12, **settings):
    with dspy.context(lm=server.lm(name)):
        cells, spend = evaluate(program or long_student(), examples(rows), exact, **settings)
    return [cell.outcome for cell in cells], spend


@pytest.mark.parametrize("prices", [None, {GPT: (INPUT, OUTPUT)}])
def test_the_ledger_has_the_bill_and_outcomes_have_the_warm_price(server, prices):
    cache = Cache(server)
    for _ in range(2):
        outcomes, spend = answer(server, run_dir="run", prices=prices, num_threads=2)
        assert spend.dollars == pytest.approx(sum(cache.bills)) and len(cache.bills) == 12
        assert [o.dollars for o in outcomes] == pytest.approx([warm_price(o) for o in outcomes])
        assert {(o.bills[0].cache_reads, o.bills[0].cache_writes) for o in outcomes} == {(PREFIX, 0)}


def test_the_providers_own_figures_are_warmed_too(server):
    Cache(server, cost=True)
    outcomes, _ = answer(server, name="openrouter/some/model", num_threads=1)
    assert [o.dollars for o in outcomes] == pytest.approx([warm_price(o) for o in outcomes], rel=0.02)


def test_what_never_hits_gets_no_discount_and_goes_on_paying_to_write(server):
    cache = Cache(server, cold=1000)
    outcomes, _ = answer(server, num_threads=1)
    assert [o.dollars for o in outcomes] == pytest.approx(cache.bills, rel=0.01)


def test_a_cache_that_hits_now_and_then_gives_that_much(server):
    Cache(server, hits=lambda use: use % 3 > 0)
    outcomes, _ = answer(server, num_threads=1)
    assert np.mean([o.bills[0].cache_reads for o in outcomes]) == pytest.approx(PREFIX * 2 / 3)


def test_a_budget_does_not_move_to_a_model_that_is_cheaper_only_without_the_cache(server):
    Cache(server)
    uncached = Engine()
    settings = {"models": {"other": lm_of(uncached)}, "prices": {"other": (2, 10)}, "prompts": []}
    with dspy.context(lm=server.lm(GPT)):
        optimizer = aps(budget=0.9, run_dir="run", num_threads=2, **settings)
        program = optimizer.compile(long_student(), trainset=examples(20))
        for selector in (program, optimizer.fit(long_student(), "run")):
            served = [selector(**row.inputs()).aps for row in examples(4, start=100)]
            assert all(details.variant.model is None and details.dollars < 0.004 for details in served)


def test_a_comparison_has_the_warm_price(server):
    Cache(server)
    with dspy.context(lm=server.lm(GPT)):
        comparison = Comparison(methods={"original": Original(metric=exact, num_threads=1)}, metric=exact)
        results = comparison.run(long_student(), trainset=examples(4), testset=examples(12, start=50))
    outcomes = results.trials[0].outcomes
    assert results.summaries[0].dollars == pytest.approx(np.mean([warm_price(o) for o in outcomes]))


def test_new_prices_keep_the_caches_discount(server):
    Cache(server)
    with dspy.context(lm=server.lm(GPT)):
        aps(run_dir="run", num_threads=1).compile(long_student(), trainset=examples(8))
    table = StoredOutcomes.from_run("run").table
    assert table.priced({GPT: (2 * INPUT, 2 * OUTPUT)}).dollars == pytest.approx(2 * table.dollars)
