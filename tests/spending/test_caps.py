"""A dollar cap holds by the server's own bill, and changes no label."""

import random

import dspy
import pytest

from aps_dspy import APSError
from aps_dspy.program.answering import evaluate
from tests import provider_errors as errors
from tests.fakes import aps, exact, examples, rankings, student
from tests.server import compile_on

GPT_4O, CLAUDE = (2.5, 10), (3, 15)
MINE = "hosted_vllm/mine"
PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501


def answer(server, lm, max_dollars, rows=None, program=None):
    with dspy.context(lm=server.lm(**lm)):
        return evaluate(
            program or student(), rows or examples(60), exact, max_dollars=max_dollars, prices={MINE: GPT_4O}
        )


def with_attachment(kind, value):
    signature = dspy.Signature({"question": (str, dspy.InputField()), "attached": (kind, dspy.InputField())})
    program = dspy.Predict(signature.append("answer", dspy.OutputField(), str))
    return [row.copy(attached=value).with_inputs("question", "attached") for row in examples(60)], program


@pytest.mark.parametrize("name", ["openai/gpt-4o", MINE])
def test_long_replies_with_no_token_limit(server, name):
    server.thinking = lambda text: 15_000
    cells, spend = answer(server, {"name": name}, max_dollars=1)
    assert spend.dollars == pytest.approx(server.billed(*GPT_4O)) and 0.8 < spend.dollars <= 1
    assert len(cells) >= 4 and spend.cut_off == 0


@pytest.mark.parametrize("seed", range(8))
def test_the_cap_holds_and_cuts_no_reply_whatever_their_lengths(server, seed):
    rng = random.Random(seed)
    lengths = {row.question: int(rng.lognormvariate(6, 2)) % 60_000 for row in examples(60)}
    server.thinking = lambda text: next(n for question, n in lengths.items() if question in text)
    lm, cap = {"name": MINE, "max_tokens": rng.choice([None, 64_000])}, rng.uniform(0.01, 0.8)
    cells, _ = answer(server, lm, cap)
    assert server.billed(*GPT_4O) <= cap and all(cell.outcome.status == "ok" for cell in cells)


def test_requests_that_time_out_may_be_billed_in_full(server):
    slow = examples(60)[3].question
    server.thinking = lambda text: 3000 if slow in text else 0
    server.fault = lambda text: "hang" if slow in text else None
    _, spend = answer(server, {"name": MINE, "max_tokens": 4000, "timeout": 0.4}, max_dollars=0.06)
    assert 0.03 < server.billed(*GPT_4O) <= 0.06 and "timed out" in str(spend)


def test_a_first_request_that_times_out_and_uses_up_the_cap_is_named(server):
    server.fault = lambda text: "hang"
    with pytest.raises(dspy.LMError, match="timed out"):
        answer(server, {"name": MINE, "timeout": 0.05}, max_dollars=0.06)


def test_a_reply_that_our_limit_cut_is_asked_for_again(server):
    server.thinking = lambda text: 9000 if "sum of 10 and" in text else 0
    free = compile_on(server, rows=12, lm={"name": MINE}, prices={MINE: GPT_4O})
    capped = compile_on(server, rows=12, lm={"name": MINE}, max_dollars=2, prices={MINE: GPT_4O})
    assert rankings(capped) == rankings(free) and capped.report.spend.cut_off == 0


@pytest.mark.parametrize(
    "thinking",
    [
        {"reasoning_effort": "medium", "max_tokens": 200},
        {"thinking": {"type": "enabled", "budget_tokens": 8192}},
    ],
)
def test_claude_with_a_thinking_budget(server, thinking):
    server.thinking = lambda text: 8000
    cells, _ = answer(server, {"name": "anthropic/claude-sonnet-4-5", **thinking}, max_dollars=0.3)
    assert len(cells) >= 1 and server.billed(*CLAUDE) <= 0.3


@pytest.mark.parametrize(
    ("name", "tokens", "price"), [("gpt-4o-mini", 25_501, (0.15, 0.6)), ("gpt-4o", 765, GPT_4O)]
)
def test_images(server, name, tokens, price):
    server.image_tokens, server.latency = tokens, 0.005
    rows, program = with_attachment(dspy.Image, dspy.Image(PIXEL))
    answer(server, {"name": f"openai/{name}", "max_tokens": 50}, 0.05, rows, program)
    assert 0.04 < server.billed(*price) <= 0.05


@pytest.mark.parametrize(("name", "message"), [(MINE, "nothing bounds"), ("openai/gpt-4o", "one call")])
def test_a_document_of_unknown_length_is_refused_before_spending(server, name, message):
    document = dspy.File.from_bytes(b"%PDF-1.7", filename="a.pdf", mime_type="application/pdf")
    with pytest.raises(APSError, match=message):
        answer(server, {"name": name}, 0.05, *with_attachment(dspy.File, document))
    assert not server.bodies


@pytest.mark.parametrize("lm", [{"name": "openai/gpt-5"}, {"name": "openai/gpt-5", "max_tokens": 32_000}])
def test_a_cap_below_the_longest_possible_reply_still_buys_short_ones(server, lm):
    assert len(answer(server, lm, max_dollars=0.05)[0]) == 60


def test_a_server_with_a_small_context_is_not_sent_a_limit_that_it_refuses(server):
    server.context = 2048
    cells, spend = answer(server, {"name": MINE}, max_dollars=5)
    assert [cell.outcome.status for cell in cells] == ["ok"] * 60 and spend.calls == len(server.bodies) == 61


def test_an_ample_cap_leaves_requests_as_they_are(server):
    answer(server, {"name": "openai/gpt-4o-mini"}, max_dollars=10)
    assert not any({"max_tokens", "max_completion_tokens"} & body.keys() for body in server.bodies)


def test_each_model_is_billed_at_its_own_price(server):
    models = {"big": server.lm("openai/gpt-4o")}
    with dspy.context(lm=server.lm()):
        spend = aps(models=models, max_dollars=0.01).compile(student(), trainset=examples(60)).report.spend
    assert 0.007 < spend.dollars <= 0.01 and {"gpt-4o", "gpt-4o-mini"} == {b["model"] for b in server.bodies}


@pytest.mark.parametrize("lm", [{"name": MINE}, {"name": "openai/gpt-4o", "max_tokens": 100}])
@pytest.mark.parametrize("short_replies", [0, 1, 8])
def test_a_server_that_ignores_limits_is_found_out_before_many_calls_are_in_flight(server, lm, short_replies):
    server.keeps_limits, server.latency = False, 0.01
    long = {row.question for row in examples(60)[short_replies:]}
    server.thinking = lambda text: 15_000 * any(question in text for question in long)
    answer(server, lm, max_dollars=1)
    assert 0.5 < server.billed(*GPT_4O) <= 1


def test_a_server_that_keeps_limits_costs_one_short_call_and_is_then_asked_in_parallel(server):
    server.thinking, server.latency = lambda text: 50, 0.05
    cells, spend = answer(server, {"name": MINE}, max_dollars=1)
    assert [cell.outcome.status for cell in cells] == ["ok"] * 60 and spend.calls == 61
    assert max(server.peaks) > 1


def with_quota(server, refusal):
    def fault(text):
        asked = len(text) // 4 + server.bodies[-1].get("max_tokens", 0)
        return refusal(8000, asked) if asked > 8000 else None

    server.fault = fault


@pytest.mark.parametrize("refusal", [errors.openai_too_large, errors.groq_too_large, errors.too_dear])
@pytest.mark.parametrize("thinking", [0, 6000, 9000])
def test_our_limit_comes_down_to_the_accounts_quota(server, refusal, thinking):
    with_quota(server, refusal)
    server.thinking = lambda text: thinking if "sum of 10 and" in text else 20
    cells, spend = answer(server, {"name": MINE}, max_dollars=3)
    assert [cell.outcome.status for cell in cells] == ["ok"] * 60 and spend.calls < 85


def test_an_input_that_is_over_the_quota_by_itself_leaves_the_others_alone(server):
    with_quota(server, errors.groq_too_large)
    rows = examples(20)
    rows[5] = rows[5].copy(question="Read this. " * 4000 + rows[5].question)
    cells, _ = answer(server, {"name": MINE}, 3, rows)
    assert [cell.outcome.status == "ok" for cell in cells] == [i != 5 for i in range(20)]


def test_a_price_given_on_resuming_counts_the_earlier_replies(server):
    lm = {"name": "hosted_vllm/mine", "max_tokens": 20}
    compile_on(server, lm=lm, run_dir="run", max_calls=30)
    report = compile_on(server, lm=lm, run_dir="run", prices={lm["name"]: (10, 10)}, max_dollars=0.08).report
    assert 0.05 < report.spend.dollars <= 0.08 and report.calls < 120


def test_the_dollar_cap_holds_and_the_estimate_has_a_price(server):
    with dspy.context(lm=server.lm(max_tokens=20)):
        estimate = aps().estimate(student(), trainset=examples())
    whole = compile_on(server, lm={"max_tokens": 20}).report.spend
    assert estimate.dollars == pytest.approx(whole.dollars, rel=0.9) and "$" in str(estimate)
    capped = compile_on(server, lm={"max_tokens": 20}, max_dollars=whole.dollars * 0.7).report.spend
    assert 0.6 < capped.dollars / whole.dollars <= 0.7


def test_an_unknown_price_is_unknown_and_cannot_be_capped(server):
    with dspy.context(lm=server.lm("hosted_vllm/mine")):
        estimate = aps().estimate(student(), trainset=examples())
        assert estimate.dollars is None and "unknown" in str(estimate) and "$" not in str(estimate)
        with pytest.raises(APSError, match="needs a price"):
            aps(max_dollars=1).compile(student(), trainset=examples())
    assert not server.bodies
