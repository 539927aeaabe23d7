from typing import Literal

import dspy
import pytest

from aps_dspy import APS, Database, LinearEvaluator, number_match, text_match
from aps_dspy.data.synthetic import synthetic_examples
from tests.fakes import (
    ADD,
    MULTIPLY,
    Engine,
    TwoSteps,
    accuracy,
    aps,
    exact,
    examples,
    formatted,
    lm_of,
    student,
)


def written(replies, rows=None, paper=True, program=None, **settings):
    """The prompts that come of a generator's replies, taken in turn, and the generator."""
    turns = iter(replies * 20)
    writer = Engine(lambda text: next(turns))
    database = Database(
        clusters=1, prompts_per_cluster=len(replies), meta_prompt="paper" if paper else "varied"
    )
    settings |= {"prompt_model": lm_of(writer), "database": database, "num_threads": 1}
    optimizer = aps(prompts=None, demos=False, racing=False, **settings)
    return optimizer.compile(program or student(), trainset=rows or examples(12)), writer


@pytest.mark.parametrize(
    "reply",
    [
        "Do the sum.",
        'Sure! Here is an instruction for these:\n\n"Do the sum."\n\nI hope that helps.',
        "**Instruction:** Do the sum.\nInput: 1 + 1\nOutput: 2",
        "Perhaps I should tell it to guess.\n</think>\n\nDo the sum.",
        "<think>Perhaps: guess.</think><instruction>Do the sum.</instruction>",
    ],
)
def test_the_instruction_is_taken_from_prose(engine, reply):
    assert written([reply])[0].prompts == ("", "Do the sum.")


def test_duplicates_and_unusable_replies_are_dropped_and_the_true_count_reported(engine):
    first = "Read the question and work out the result of the sum."
    replies = [
        first,
        first.upper(),
        "Read the question and work out the result of that sum!",
        "42",
        "Draw a picture.",
    ]
    program, writer = written(replies)
    assert program.prompts == ("", first, "Draw a picture.")
    assert "2 distinct, usable prompts of the 5" in str(program.report) and len(writer.requests) <= 15


@pytest.mark.parametrize(
    ("settings", "answer_only", "step_by_step"),
    [
        ({"metric": number_match, "k": 5}, False, True),
        ({"metric": number_match, "output_budget": 0.5}, True, True),
        ({"metric": text_match}, True, False),
    ],
)
def test_prompts_differ_in_ways_that_suit_the_settings(engine, settings, answer_only, step_by_step):
    program, _ = written(["Do the sum."] * 4, paper=False, **settings)
    text = " ".join(program.prompts)
    assert len(program.prompts) >= 4 and text.count("Do the sum.") == 1
    assert ("only the answer" in text, "step by step" in text) == (answer_only, step_by_step)


@pytest.mark.parametrize(
    ("reply", "reason"), [("", "came back empty"), ("<think>Hmm, let me see", "held only thinking")]
)
def test_a_writer_that_gives_nothing_usable_is_reported_with_the_reason(engine, reply, reason):
    report = str(written([reply] * 2, paper=False)[0].report)
    assert "wrote nothing usable" in report and reason in report and "Stock instructions took 2" in report


def test_the_writer_sees_field_descriptions_and_every_label(engine):
    class Kind(dspy.Signature):
        question: str = dspy.InputField(desc="A pupil's homework")
        answer: Literal["rare", "usual"] = dspy.OutputField()

    rows = [
        row.copy(answer="usual" if i else "rare").with_inputs("question") for i, row in enumerate(examples())
    ]
    engine.reply = lambda text: formatted(text, "usual")
    _, writer = written(["Sort it."], rows, paper=False, program=dspy.Predict(Kind))
    assert all(
        part in writer.texts[0] for part in ("A pupil's homework", "one of rare, usual", "Output: rare")
    )


def test_each_predictor_gets_text_for_its_own_job(engine):
    program, writer = written(["Do the sum.", "Jot down the numbers."], paper=False, program=TwoSteps())
    assert any("One step reads question and writes notes" in text for text in writer.texts)
    endings = ("Work step by step", "only the answer", "output alone")
    drafts = [text for text in engine.texts if "<notes>" in text and "<answer>" not in text]
    assert drafts and not any(ending in text for text in drafts for ending in endings)
    assert all(dict(variant.step_prompts)["draft"] for variant in program.variants[1:])


def test_examples_need_no_labels(engine):
    rows = [dspy.Example(question=row.question).with_inputs("question") for row in examples(60)]
    optimizer = aps(prompts=None, max_calls=300, metric=lambda _, prediction: prediction.answer != "0")
    assert accuracy(optimizer.compile(student(), trainset=rows), examples(6, 99)) == 1
    assert "Output:" not in engine.texts[0]


def test_a_second_round_shows_the_writer_mistakes_and_the_metrics_feedback(engine):
    def coach(gold, pred, trace=None):
        return dspy.Prediction(score=exact(gold, pred), feedback="Mind the carry.")

    writer = Engine(lambda text: f"{ADD} {MULTIPLY}" if "Mind the carry." in text else ADD)
    optimizer = aps(prompts=None, demos=False, metric=coach, max_calls=300, prompt_model=lm_of(writer))
    assert accuracy(optimizer.compile(student(), trainset=examples(80)), examples(6, 99)) == 1
    assert "Wrong reply: 0" in writer.texts[-1]


def test_there_is_a_cluster_for_each_kind_of_input(engine):
    writer = Engine()
    engine.reply = lambda text: formatted(text, "none")
    optimizer = aps(prompts=None, demos=False, racing=False, max_calls=300, prompt_model=lm_of(writer))
    optimizer.compile(student(), trainset=synthetic_examples())
    shown = [[mark in text for mark in ("Input: 20", "@", "Input: This")] for text in writer.texts[:4]]
    assert sorted(map(sum, shown)) == [0, 1, 1, 1]  # The fourth kind is cities.


@pytest.mark.parametrize(
    ("metric", "budget", "approaches"),
    [(number_match, None, 4), (number_match, 0.5, 4), (text_match, None, 1)],
)
def test_each_clusters_first_prompt_takes_an_approach_that_is_safe(engine, metric, budget, approaches):
    tasks = iter(["Add them.", "Name the city.", "Judge a review.", "Find the address."])
    settings = {"prompt_model": lm_of(Engine(lambda text: next(tasks))), "database": Database(clusters=4)}
    optimizer = aps(
        metric=metric, budget=budget, prompts=None, demos=False, racing=False, max_calls=300, **settings
    )
    program = optimizer.compile(student(), trainset=examples(40))
    assert len({prompt.partition(".")[2] for prompt in program.prompts[1:]}) == approaches
    assert ("only the answer" in " ".join(program.prompts)) == (metric is text_match)


@pytest.mark.parametrize("clusters", [1, 2, 3, 4, 5])
def test_no_cluster_sends_the_writer_one_request_twice(engine, clusters):
    asked = []

    def write(text):
        asked.append(text)
        return " ".join(f"{word}{len(asked)}" for word in ("Add", "up", "these")) + "."

    database = Database(clusters=clusters, prompts_per_cluster=3)
    settings = {"prompt_model": lm_of(Engine(write)), "database": database, "demos": False, "racing": False}
    aps(metric=number_match, prompts=None, max_calls=400, **settings).compile(
        student(), trainset=examples(30)
    )
    assert len(set(asked)) == 3 * clusters


def test_a_number_beside_a_label_is_no_field_to_reason_in(engine):
    writer = lm_of(Engine(lambda text: "Work out the result."))
    optimizer = aps(prompts=None, demos=False, racing=False, max_calls=100, prompt_model=writer)
    engine.reply = lambda text: "[[ ## answer ## ]]\n6\n\n[[ ## confidence ## ]]\n0.5"
    with dspy.context(adapter=dspy.ChatAdapter()):
        program = optimizer.compile(
            dspy.Predict("question -> answer: int, confidence: float"), trainset=examples(12)
        )
    assert "only the answer" in program.prompts[1] and "step by step" not in " ".join(program.prompts)


def test_a_cache_does_not_repeat_a_sample(engine):
    writer, before = Engine(), dspy.cache
    dspy.configure_cache(enable_disk_cache=False)
    try:
        database = Database(clusters=1, prompts_per_cluster=3, meta_prompt="paper")
        optimizer = aps(
            prompts=None, prompt_model=lm_of(writer, cache=True), database=database, num_threads=1
        )
        assert len(optimizer.compile(student(), trainset=examples(12)).prompts) == 4
    finally:
        dspy.cache = before


def test_the_generator_sees_short_demonstrations_and_the_users_instruction(engine):
    long = [
        row.copy(question="word " * 20_000 + row.question).with_inputs("question") for row in examples(12)
    ]
    french = dspy.Predict(dspy.Signature("question -> answer", "Answer in French."))
    program, writer = written(["Do the sum."], long, program=french)
    assert len(writer.texts[0]) < 4000 and "Answer in French." in writer.texts[0]
    assert program.report.assessment.scored_inputs == 12 - writer.texts[0].count("Input:")


def test_each_cluster_gets_demonstrations_of_its_own_kind(engine):
    writer = Engine()
    aps(
        prompts=None,
        racing=False,
        prompt_model=lm_of(writer),
        database=Database(clusters=2, prompts_per_cluster=1),
    ).compile(student(), trainset=examples())
    assert sorted(("sum of" in text, "product of" in text) for text in writer.texts) == [
        (False, True),
        (True, False),
    ]


def test_a_rationale_reaches_no_model_and_no_evaluator(engine, tmp_path):
    rows = [row.copy(rationale="SECRET working").with_inputs("question") for row in examples(12)]
    APS.paper(metric=exact, evaluator=LinearEvaluator(), run_dir="run").compile(student(), trainset=rows)
    assert "SECRET" not in "".join(engine.texts) + (tmp_path / "run/outcomes.json").read_text()
    assert (
        sum("Your task is to" in text for text in engine.texts) == 2 * 3
    )  # Twelve inputs make two clusters.


def test_nothing_is_labelled_if_there_is_nothing_to_choose(engine):
    program, _ = written(["42"])
    assert program.prompts == ("",) and "nothing was labelled" in str(program.report) and not engine.requests
