"""A reply's dollars and seconds: in the ledger, under a cap, in outcomes and when it is reused."""

import time
import warnings
from pathlib import Path

import dspy
import numpy as np
import pytest

from aps_dspy import APSError, PlainAdapter, PromptSelector
from aps_dspy.optimizer.run_folder import StoredOutcomes
from aps_dspy.program.answering import evaluate
from aps_dspy.spending.billing import Endpoint, price_of
from aps_dspy.spending.prices import Terms, region_in
from tests.fakes import aps, exact, examples, student
from tests.provider_errors import Sent
from tests.server import compile_on

MINI, GPT_4O, ASTRA = (0.15, 0.6), (2.5, 10), (10, 50)
MINE = "hosted_vllm/mine"
SLOW = 0.5  # Seconds.
COUNTS = {"prompt_tokens": 20, "completion_tokens": 5}


def answer(server, lm=None, rows=3, **settings):
    with dspy.context(lm=server.lm(**lm or {})):
        return evaluate(student(), examples(rows), exact, **settings)


def says(server, **fields):
    """Every reply has these fields."""
    server.amend = lambda completion, request: completion | fields


def dollars(price, read, written):
    return pytest.approx((price[0] * read + price[1] * written) / 1e6)


@pytest.mark.parametrize(
    ("usage", "read", "written"),
    [
        ({"total_tokens": 925, "completion_tokens_details": {"reasoning_tokens": 900}}, 20, 905),
        ({"completion_tokens_details": {"reasoning_tokens": 900}}, 20, 905),
        ({"total_tokens": 28, "completion_tokens_details": {"reasoning_tokens": 3}}, 20, 8),
        ({"total_tokens": 925}, 20, 905),
        ({"total_tokens": 25, "completion_tokens_details": {"reasoning_tokens": 3}}, 20, 5),
        ({"total_tokens": 0}, 20, 5),
    ],
)
def test_thinking_is_billed_once_wherever_it_is_reported(server, usage, read, written):
    says(server, usage=COUNTS | usage)
    for _ in range(2):
        cells, _ = answer(server, run_dir="run")
        assert (cells[0].outcome.input_tokens, cells[0].outcome.output_tokens) == (read, written)
        assert cells[0].outcome.dollars == dollars(MINI, read, written)
    assert len(server.bodies) == 3


def test_a_cap_holds_with_thinking_on_top(server):
    def think(completion, request):
        usage, thought = completion["usage"], 900 + 100 * (len(server.bodies) % 5)
        with server.lock:
            server.output_tokens += thought
        return completion | {"usage": usage | {"total_tokens": sum(usage.values()) + thought}}

    server.amend = think
    _, spend = answer(server, {"name": "openai/gpt-4o", "max_tokens": 100}, 60, max_dollars=0.1)
    assert spend.dollars == pytest.approx(server.billed(*GPT_4O)) and 0.06 < spend.dollars <= 0.1


@pytest.mark.parametrize(
    ("asked", "served", "times"),
    [
        ("fast", "priority", 2),
        ("fast", None, 2),
        ("ultrafast", "ultrafast", 6),
        (None, "ultrafast", 6),
        (None, "fast", 2),
        ("priority", "default", 1),
        ("flex", "flex", 0.5),
        ("flex", "default", 1),
    ],
)
def test_the_replys_tier_is_billed_and_capped(server, asked, served, times):
    says(server, service_tier=served)
    server.thinking = lambda text: 300
    lm = {"name": "openai/gpt-6-astra", "service_tier": asked}
    _, spend = answer(server, lm, 200, max_dollars=0.5, run_dir="run")
    assert spend.dollars == pytest.approx(times * server.billed(*ASTRA)) and 0.25 < spend.dollars <= 0.5
    again, _ = answer(server, lm, 1, run_dir="run")
    first = again[0].outcome
    assert first.dollars / times == dollars(ASTRA, first.input_tokens, first.output_tokens)


def test_an_estimate_has_the_tier(server):
    with dspy.context(lm=server.lm("openai/gpt-6-astra", service_tier="ultrafast")):
        estimate = aps().estimate(student(), trainset=examples())
    assert estimate.dollars / 6 == dollars(ASTRA, estimate.input_tokens, estimate.output_tokens)


def test_a_cap_on_a_tier_with_no_rate_is_refused_until_it_has_a_price(server):
    lm = {"service_tier": "ultrafast"}
    with pytest.raises(APSError, match="tier 'ultrafast'"):
        compile_on(server, lm=lm, max_dollars=1)
    with pytest.raises(APSError, match="tier 'ultrafast'"):
        answer(server, lm, max_dollars=1)
    assert not server.bodies and answer(server, lm)[1].dollars is None
    assert answer(server, lm, max_dollars=1, prices={"openai/gpt-4o-mini": (1, 2)})[1].dollars


def test_a_capped_run_stops_at_a_reply_on_a_tier_with_no_rate(server):
    says(server, service_tier="ultrafast")
    with pytest.raises(APSError, match="tier 'ultrafast'"):
        answer(server, rows=40, max_dollars=1)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("served", "price"),
    [("gpt-4o-2024-08-06", GPT_4O), ("gpt-4o-2031-01-01", GPT_4O), ("anthropic/claude-sonnet-4-5", (3, 15))],
)
def test_a_dearer_model_than_was_asked_for_is_billed_with_a_warning(server, served, price):
    server.served, server.thinking = served, lambda text: 200
    for _ in range(2):  # A resumed run stops in time too.
        with pytest.warns(UserWarning, match=f"answered by {served}"):
            _, spend = answer(server, rows=60, max_dollars=0.02, run_dir="run")
        assert 0.005 < spend.dollars <= 0.02 and spend.paid_dollars == pytest.approx(server.billed(*price))
        server.input_tokens = server.output_tokens = 0


@pytest.mark.parametrize("served", ["gpt-4o-mini-2024-07-18", "openai/gpt-4o-mini", "checkpoint-7"])
def test_another_name_for_the_same_model_changes_nothing(server, served):
    server.served = served
    with warnings.catch_warnings(action="error", category=UserWarning):
        _, spend = answer(server, prices={"openai/gpt-4o-mini": (1, 2)})
    assert spend.dollars == pytest.approx(server.billed(1, 2))


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.004}, 0.004),
        ({"cost": 0}, 0),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, 0.021),
        ({"cost": "free"}, None),
    ],
)
def test_the_providers_own_figure_is_used_in_compile_resuming_and_serving(server, usage, cost):
    says(server, usage=COUNTS | usage)
    lm = {"name": "openrouter/some/model"}
    for _ in range(2):
        program = compile_on(server, rows=4, lm=lm, run_dir="run")
        assert program.report.spend.dollars == pytest.approx(cost and 12 * cost)
    with dspy.context(lm=server.lm(**lm)):
        assert program(**examples(1)[0].inputs()).aps.dollars == pytest.approx(cost)


def test_a_cap_holds_where_the_providers_figure_is_above_the_given_price(server):
    says(server, usage=COUNTS | {"cost": 0.004})
    _, spend = answer(server, {"name": MINE, "max_tokens": 50}, 60, max_dollars=0.1, prices={MINE: MINI})
    assert 0 < spend.dollars == pytest.approx(0.004 * len(server.bodies)) and spend.dollars <= 0.1


@pytest.mark.parametrize(
    ("name", "settings", "price"),
    [
        ("bedrock/anthropic.claude-sonnet-4-5-20250929-v1:0", {}, (3, 15)),
        ("bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}, (3.3, 16.5)),
        ("bedrock/amazon.nova-pro-v1:0", {"aws_region_name": "eu-central-1"}, (1.05, 4.2)),
        ("vertex_ai/gemini-2.5-flash", {}, (0.3, 2.5)),
        ("vertex_ai/claude-sonnet-4-5", {"vertex_location": "global"}, (3, 15)),
        ("vertex_ai/claude-sonnet-4-5", {"vertex_location": "europe-west1"}, (3.3, 16.5)),
    ],
)
def test_the_clouds_names_have_their_prices(server, name, settings, price):
    assert price_of(server.lm(name, **settings)) == pytest.approx(price)


def test_a_regional_address_has_its_uplift(server):
    endpoint = Endpoint(server.lm("openai/gpt-5.5"))
    region = region_in({"api_base": "https://eu.api.openai.com/v1"}, "openai")
    usual, regional = endpoint.rates(Terms()), endpoint.rates(Terms(region=region))
    assert regional == pytest.approx([1.1 * rate for rate in usual])
    assert not region_in({"api_base": server.url}, "openai")


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("anthropic/claude-sonnet-4-5", {"cache_read_input_tokens": 30_000}, 20 * 3 + 5 * 15 + 30_000 * 0.3),
        ("anthropic/claude-sonnet-4-5", {"cache_creation_input_tokens": 1000}, 20 * 3 + 5 * 15 + 3750),
        ("anthropic/claude-opus-4-8", {"inference_geo": "us"}, 1.1 * (20 * 5 + 5 * 25)),
        (
            "openai/gpt-5.5",
            {"prompt_tokens": 300_000, "prompt_tokens_details": {"cached_tokens": 290_000}},
            10_000 * 10 + 290_000 * 1 + 5 * 45,
        ),
    ],
)
def test_a_served_call_costs_its_real_bill(server, name, usage, cost):
    compile_on(server, rows=4, lm={"name": name}).save("selector.json")
    says(server, usage=COUNTS | usage)
    with dspy.context(lm=server.lm(name)):
        program = PromptSelector(student())
        program.load("selector.json")
        assert program(**examples(1)[0].inputs()).aps.dollars == pytest.approx(cost / 1e6)


def test_reasoning_has_its_own_rate(server):
    says(
        server,
        model="dashscope/qwen-turbo",
        usage=COUNTS | {"completion_tokens_details": {"reasoning_tokens": 4}},
    )
    with pytest.warns(UserWarning, match="answered by"):
        assert answer(server, rows=1)[1].dollars == pytest.approx((20 * 0.05 + 0.2 + 4 * 0.5) / 1e6)


@pytest.mark.filterwarnings("ignore:.*answered by")
@pytest.mark.parametrize(
    ("reply", "lm", "cost"),
    [
        ("cache_read", {"name": "anthropic/claude-sonnet-4-5"}, 20 * 3 + 30_000 * 0.3 + 5 * 15),
        ("from_dearer_model", {"model_type": "responses"}, 100 * 2.5 + 200 * 10),
        ("thinking_on_top", {}, 20 * 0.15 + 905 * 0.6),
    ],
)
def test_whole_replies_in_each_dialect_under_a_cap(server, reply, lm, cost):
    body = (Path(__file__).parent / "replies" / f"reply_{reply}.json").read_bytes()
    server.fault = lambda text: Sent(200, body)
    with dspy.context(adapter=PlainAdapter()):
        cells, spend = answer(server, lm, 100, max_dollars=(cap := 60 * cost / 1e6))
    assert cells[0].outcome.dollars == pytest.approx(cost / 1e6)
    assert cap / 2 < spend.dollars == pytest.approx(len(server.bodies) * cost / 1e6) and spend.dollars <= cap


def seconds(server, **settings):
    with dspy.context(lm=server.lm()):
        aps(run_dir="run", **settings).compile(student(), trainset=examples(4))
    return StoredOutcomes.from_run("run").table.seconds


def test_a_resumed_compile_has_the_same_times(server):
    server.latency = 0.03
    first = seconds(server)
    assert (first >= 0.03).all()
    server.latency = 0
    np.testing.assert_array_equal(seconds(server), first)


def test_failed_tries_and_the_metrics_calls_are_left_out(server):
    slow = {"sum of 4 and 4": 503, "Judge this.": None}

    def slow_once(text):
        for words in list(slow):
            if words in text:
                time.sleep(SLOW)
                return slow.pop(words)
        return None

    def judged(example, prediction, trace=None):
        dspy.settings.lm("Judge this.")
        return exact(example, prediction)

    server.fault = slow_once
    assert (seconds(server, metric=judged, num_threads=1) < SLOW).all()
    assert not slow
