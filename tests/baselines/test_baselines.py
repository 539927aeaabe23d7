import sys
from itertools import count

import dspy
import numpy as np
import pytest
from dspy.lm15 import ContextLengthError
from dspy.teleprompt.reanchor import ReAnchor

from aps_dspy import APSError, PlainAdapter, PromptSelector, number_match
from aps_dspy import baselines as b
from aps_dspy.program.answering import evaluate
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    Model,
    accuracy,
    exact,
    examples,
    formatted,
    lm_of,
    rankings,
    solve,
    student,
)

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


def test_naive_prompt_writes_with_the_students_lm_and_has_room_to(engine):
    own, told = Engine(), student()
    told.set_lm(lm_of(own, max_tokens=20))
    b.NaivePrompt(metric=exact).compile(told, trainset=examples())(question="sum of 1 and 2")
    assert [request.config.max_tokens for request in own.requests] == [200, 20] and not engine.requests


def test_ape_asks_again_for_a_repeat_so_that_five_can_vote(engine):
    repeats, model = iter([ADD, ADD]), Model()
    engine.reply = lambda text: next(repeats, None) or model(text)
    program = b.APEVoting(metric=exact, max_calls=200, num_threads=1).compile(student(), trainset=MOSTLY_SUMS)
    assert len(program.prompts) == program.selection.policy.k == 5 and program.report.calls <= 200


@pytest.mark.parametrize(
    "reply",
    [
        f"<instruction>{ADD}",
        f"Instruction: {ADD}\nScore: 85",
        f"I put it between <instruction> and </instruction>: <instruction>{ADD}</instruction>",
    ],
)
def test_opro_scores_the_instruction_and_not_its_wrapping(engine, reply):
    model = Model()
    engine.reply = lambda text: reply if "<instruction>" in text else model(text)
    assert b.OPRO(metric=exact, max_calls=100).compile(student(), trainset=MOSTLY_SUMS).prompts[0] == ADD


def test_opro_shows_its_history_worst_first(engine):
    b.OPRO(metric=exact, max_calls=200, samples=2, num_threads=1).compile(student(), trainset=MOSTLY_SUMS)
    request = [text for text in engine.texts if "<instruction>" in text][-1]
    assert request.index("Score: 0") < request.index(MULTIPLY) < request.index(ADD)


@pytest.mark.parametrize("thought", ["", "<think>" + "Let me see.\n" * 30 + "</think>"])
def test_auto_cot_takes_one_simple_demo_from_each_cluster_and_no_gold(engine, thought):
    rambled = []

    def reply(text):
        if "final answer" in text:
            return "It is 99."
        rambled.append(text)
        return "Hmm.\n" * 30 if len(rambled) == 1 else thought + "Count up.\nThat makes 99."

    engine.reply = reply
    prompt = b.AutoCoT(metric=number_match, clusters=2).compile(student(), trainset=examples()).prompts[0]
    assert prompt.count("Count up. That makes 99. The answer is 99.") == 2 and len(engine.requests) == 5
    assert "sum of" in prompt and "product of" in prompt


@pytest.mark.filterwarnings("ignore:.*gave no demo")
@pytest.mark.parametrize(
    ("reasoning", "kept"),
    [
        ("So we get 2.", True),
        (r"So \boxed{2}", True),
        ("It is **2.0**", True),
        ("We get 120.", False),
        ("2 and", False),
    ],
)
def test_auto_cot_keeps_finished_reasoning_that_ends_on_its_answer(engine, reasoning, kept):
    engine.reply = lambda text: "2" if "final answer" in text else reasoning
    program = b.AutoCoT(metric=number_match, clusters=1).compile(student(), trainset=examples())
    assert ("The answer is 2." in program.prompts[0]) == kept


def test_auto_cot_says_when_replies_are_too_short_to_reason_in(engine):
    engine.reply = lambda text: "It is 2."
    with dspy.context(lm=lm_of(engine, max_tokens=20)), pytest.warns(match="Replies stop at 20 tokens"):
        b.AutoCoT(metric=number_match, clusters=1).compile(student(), trainset=examples())
    assert engine.requests[0].config.max_tokens == 256


def test_self_consistency_draws_fresh_samples_of_one_prompt(engine):
    program = b.SelfConsistency(metric=exact, max_calls=200).compile(student(), trainset=MOSTLY_SUMS)
    assert len(set(program(question="sum of 1 and 2").aps.prompts)) == 1
    assert [request.config.temperature for request in engine.requests[-3:]] == [0.7] * 3


def test_self_consistency_draws_other_samples_under_another_seed(engine):
    numbers, answers = count(), []
    for seed in (0, 1):
        optimizer = b.SelfConsistency(metric=exact, prompts=[ADD], k=3, seed=seed, run_dir="run")
        program = optimizer.compile(student(), trainset=MOSTLY_SUMS)
        engine.reply = lambda text: f"<answer>{next(numbers)}</answer>"
        (cell,), _ = evaluate(program, examples(1, start=200), run_dir="run")
        answers += cell.prediction.aps.votes
    assert len(set(answers)) == 6


@pytest.mark.parametrize("peer", [b.GEPA, b.MIPROv2])
def test_a_peer_on_a_plain_model_names_its_fields_and_drops_chatter(engine, peer):
    def reply(text):
        return f"Sure! Here is the instruction:\n\n{ADD}" if "and nothing else." in text else solve(text)

    engine.reply = reply
    with dspy.context(lm=lm_of(engine, temperature=0, max_tokens=20), adapter=PlainAdapter()):
        program = peer(metric=exact, max_calls=200).compile(student(), trainset=MOSTLY_SUMS)
    text, request = [
        pair for pair in zip(engine.texts, engine.requests, strict=True) if "Now write" in pair[0]
    ][-1]
    assert program.predictors()[0].signature.instructions == ADD and " instruction:\n" in text
    assert (request.config.temperature, request.config.max_tokens) == (1, 1000)
    assert any(QUESTION.search(text) and text.startswith(f"{ADD}\n\nWhat is") for text in engine.texts)


def test_a_peer_that_asks_for_several_fields_runs_on_a_plain_model(engine):
    optimizer = dspy.COPRO(metric=exact, breadth=3, depth=1)
    with dspy.context(adapter=PlainAdapter()):
        program = b.Peer(optimizer=optimizer, metric=exact).compile(student(), trainset=MOSTLY_SUMS)
    assert program.predictors()[0].signature.instructions == ADD


def test_gepa_reflects_on_a_scale_past_one_with_the_metrics_own_feedback(engine):
    def stars(gold, pred, trace, pred_name, pred_trace):
        return dspy.Prediction(score=2 + 3 * exact(gold, pred), feedback=f"A word for {pred_name}.")

    model = Model()
    engine.reply = lambda text: formatted(text, ADD) if "A word for self." in text else model(text)
    program = b.GEPA(metric=stars, max_calls=200).compile(student(), trainset=MOSTLY_SUMS)
    assert program.predictors()[0].signature.instructions == ADD


def test_gepa_tells_its_proposer_of_the_fields_and_needs_no_json_from_it(engine):
    def reply(text):
        if "The right output is" not in text:
            return Model()(text)
        return ADD if "A whole number" in text else "Guess."

    engine.reply = reply
    signature = student().signature.with_updated_fields("answer", desc="A whole number")
    program = b.GEPA(metric=exact, max_calls=200).compile(dspy.Predict(signature), trainset=MOSTLY_SUMS)
    assert program.predictors()[0].signature.instructions == ADD


@pytest.mark.parametrize("has_tags", [True, False])
def test_miprov2_spends_its_cap_and_keeps_its_best_though_the_adapter_asks_twice(engine, has_tags):
    def reply(text):
        if "output fields are:\n1. `answer`" not in text or not QUESTION.search(text):
            return formatted(text, ADD)
        return formatted(text, solve(text)) if has_tags or "JSON object" in text else "No tags."

    engine.reply = reply
    program = b.MIPROv2(metric=exact, max_calls=400).compile(student(), trainset=MOSTLY_SUMS)
    assert 350 < program.report.calls <= 400 and "did not finish" not in str(program.report)
    assert program.predictors()[0].signature.instructions == ADD


def test_a_peers_failed_requests_are_reported(engine):
    def reply(text):
        if "product of 3 and 3" in text.rpartition("<question>")[2]:
            raise ContextLengthError("Too long.")
        return Model()(text)

    engine.reply, optimizer = reply, dspy.BootstrapFewShot(metric=exact)
    program = b.Peer(optimizer=optimizer, metric=exact).compile(student(), trainset=examples(4))
    assert "1 requests failed in compile" in str(program.report)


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


def test_miprov2_is_given_the_options_for_its_compile(engine):
    def demos_kept(**options):
        method = b.MIPROv2(
            metric=lambda *args: len(engine.requests[-1].messages), max_calls=300, options=options
        )
        return len(method.compile(student(), trainset=examples(80)).student.demos)

    assert demos_kept() <= 4 < demos_kept(max_labeled_demos=8)


def lengths(texts):
    return np.array([[len(text), "sum" in text] for text in texts])


SHIPPED = {
    "LabeledFewShot": lambda: dspy.LabeledFewShot(k=2),
    "random search": lambda: dspy.BootstrapFewShotWithRandomSearch(metric=exact, num_candidate_programs=1),
    "Optuna": lambda: dspy.BootstrapFewShotWithOptuna(metric=exact, num_candidate_programs=1),
    "InferRules": lambda: dspy.InferRules(metric=exact, num_candidates=1, num_rules=1),
    "SIMBA": lambda: dspy.SIMBA(metric=exact, bsize=4, num_candidates=2, max_steps=1),
    "KNNFewShot": lambda: dspy.KNNFewShot(2, examples(8), dspy.Embedder(lengths, caching=False)),
    "Ensemble": lambda: dspy.Ensemble(reduce_fn=dspy.majority),
    "BetterTogether": lambda: dspy.BetterTogether(metric=exact, p=dspy.LabeledFewShot(k=2)),
}
OPTIONS = {"Optuna": {"max_demos": 2}, "BetterTogether": {"strategy": "p"}}


@pytest.mark.parametrize("name", SHIPPED)
def test_the_optimizers_that_dspy_ships_run_as_peers(engine, name):
    own = student()
    own.set_lm(dspy.settings.lm)
    peer = b.Peer(optimizer=SHIPPED[name](), options=OPTIONS.get(name, {}), metric=exact, max_calls=200)
    program = peer.compile(own, trainset=examples(8))
    assert program.report.calls == len(engine.requests) and "did not finish" not in str(program.report)
    assert program(question="What is the sum of 1 and 2?").answer in ("0", "3")


def test_a_peer_is_given_the_valset_and_the_teacher(engine):
    teacher = student()
    teacher.config["temperature"] = 0.25
    optimizer = dspy.BootstrapFewShotWithRandomSearch(metric=exact, num_candidate_programs=1)
    given = {"trainset": examples(8), "valset": examples(2, start=70), "teacher": teacher}
    program = b.Peer(optimizer=optimizer, metric=exact).compile(student(), **given)
    asked = {
        (request.config.temperature == 0.25, QUESTION.findall(text)[-1][1] in ("73", "74"))
        for request, text in zip(engine.requests, engine.texts, strict=True)
    }
    assert asked == {(True, False), (False, True)} and program.report.calls == len(engine.requests)
    with pytest.raises(APSError, match="LabeledFewShot has no use for a valset"):
        b.Peer(optimizer=dspy.LabeledFewShot(), metric=exact).compile(student(), **given)


def test_reanchors_threshold_is_kept_and_counts_as_a_change(engine):
    def reply(text):
        chance = 0.9 if "the sum of" in text else 0.6
        return f'<is_sum>{{"noul": {chance}}}</is_sum>' if "noul" in text else "<is_sum>True</is_sum>"

    def metric(gold, pred, trace=None):
        return gold.is_sum == bool(pred.is_sum)

    engine.reply = reply
    signature = dspy.Signature("question -> is_sum: bool").with_updated_fields("is_sum", desc="Is it a sum?")
    rows = [row.copy(is_sum="sum" in row.question).with_inputs("question") for row in examples(20)]
    peer = b.Peer(optimizer=ReAnchor(metric, require_cache=False), metric=metric)
    program = peer.compile(dspy.Predict(signature), trainset=rows)
    assert not program(question=rows[0].question).is_sum and "unchanged" not in str(program.report)
