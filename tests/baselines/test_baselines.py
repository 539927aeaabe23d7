import sys

import dspy
import pytest

from aps_dspy import APSError, PlainAdapter, PromptSelector, number_match
from aps_dspy import baselines as b
from tests.fakes import ADD, MULTIPLY, Model, accuracy, exact, examples, rankings, student

PLANNED = [
    b.NoPrompt,
    b.Original,
    b.FixedPrompt,
    b.NaivePrompt,
    b.APE,
    b.APEVoting,
    b.RandomPrompt,
    b.FixedVoting,
    b.SelfConsistency,
]
MOSTLY_SUMS = [row for i, row in enumerate(examples(80)) if i % 2 or i % 8 == 0]


@pytest.mark.filterwarnings("ignore:.*gave no demo")
@pytest.mark.parametrize("method", [*PLANNED, b.OPRO, b.AutoCoT, b.MIPROv2, b.GEPA])
def test_every_method_keeps_to_its_cap_resumes_and_loads(engine, method):
    optimizer = method(metric=exact, max_calls=200, run_dir="run", num_threads=1)
    estimate = optimizer.estimate(student(), trainset=MOSTLY_SUMS)
    program = optimizer.compile(student(), trainset=MOSTLY_SUMS)
    paid = len(engine.requests)
    assert paid == program.report.calls <= 200 and (method not in PLANNED or paid == estimate.calls)
    assert "did not finish" not in str(program.report)
    assert rankings(optimizer.compile(student(), trainset=MOSTLY_SUMS)) == rankings(program)
    assert len(engine.requests) == paid

    program.save("baseline.json")
    again = PromptSelector(student())
    again.load("baseline.json")
    sent = []
    for each in (program, again):
        engine.texts, engine.reply = [], Model()
        each(question="sum of 1 and 2")
        sent.append(sorted(engine.texts))
    assert sent[0] == sent[1]


@pytest.mark.parametrize("method", [b.FixedPrompt, b.APE, b.OPRO])
def test_the_searching_methods_find_the_best_single_prompt(engine, method):
    program = method(metric=exact, max_calls=200).compile(student(), trainset=MOSTLY_SUMS)
    assert (
        accuracy(program, examples(8, start=200)) == 0.5
        and ADD in program(question="product of 1 and 2").aps.prompt
    )


def test_no_prompt_sends_the_question_alone(engine):
    told = dspy.Predict(dspy.Signature("question -> answer", "Be kind."))
    with dspy.context(adapter=PlainAdapter()):
        b.NoPrompt(metric=exact).compile(told, trainset=examples())(question="sum of 1 and 2")
    assert engine.texts == ["sum of 1 and 2"]


def test_naive_prompt_writes_a_prompt_for_each_input(engine):
    prediction = b.NaivePrompt(metric=exact).compile(student(), trainset=examples())(
        question="sum of 1 and 2"
    )
    assert (prediction.answer, prediction.aps.prompt, prediction.aps.calls) == ("3", ADD, 2)


def test_opro_shows_its_history_worst_first(engine):
    b.OPRO(metric=exact, max_calls=200, samples=2, num_threads=1).compile(student(), trainset=MOSTLY_SUMS)
    request = [text for text in engine.texts if "<instruction>" in text][-1]
    assert request.index("Score: 0") < request.index(MULTIPLY) < request.index(ADD)


def test_auto_cot_takes_one_simple_demo_from_each_cluster_and_no_gold(engine):
    rambled = []

    def reply(text):
        if "final answer" in text:
            return "It is 99."
        rambled.append(text)
        return "Hmm.\n" * 30 if len(rambled) == 1 else "Count up.\nThat makes 99."

    engine.reply = reply
    prompt = b.AutoCoT(metric=number_match, clusters=2).compile(student(), trainset=examples()).prompts[0]
    assert prompt.count("Count up. That makes 99. The answer is 99.") == 2 and len(engine.requests) == 6
    assert "sum of" in prompt and "product of" in prompt


def test_self_consistency_draws_fresh_samples_of_one_prompt(engine):
    program = b.SelfConsistency(metric=exact, max_calls=200).compile(student(), trainset=MOSTLY_SUMS)
    assert len(set(program(question="sum of 1 and 2").aps.prompts)) == 1
    assert [request.config.temperature for request in engine.requests[-3:]] == [0.7] * 3


def test_any_optimizer_can_be_a_peer_and_is_stopped_at_the_cap(engine):
    def peer(max_calls):
        optimizer = dspy.BootstrapFewShot(metric=lambda *_: True)
        return b.Peer(optimizer=optimizer, metric=exact, max_calls=max_calls).compile(
            student(), trainset=examples()
        )

    assert "did not finish within the cap" in str(peer(2).report) and len(engine.requests) == 2
    assert peer(10).predictors()[0].demos


def test_a_missing_extra_is_reported_before_any_call(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(APSError, match=r"aps-dspy\[compare\]"):
        b.MIPROv2(metric=exact).compile(student(), trainset=examples())
    assert not engine.requests
