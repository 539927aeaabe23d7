import dspy
import pytest

from aps_dspy import APS, Database, LinearEvaluator
from tests.fakes import Engine, aps, exact, examples, lm_of, student


def written(replies, rows=None, paper=True, program=None):
    """The prompts that come of a generator's replies, taken in turn, and the generator."""
    turns = iter(replies * 20)
    writer = Engine(lambda text: next(turns))
    database = Database(
        clusters=1, prompts_per_cluster=len(replies), meta_prompt="paper" if paper else "varied"
    )
    optimizer = aps(prompts=None, prompt_model=lm_of(writer), database=database, num_threads=1)
    return optimizer.compile(program or student(), trainset=rows or examples(12)), writer


@pytest.mark.parametrize(
    "reply",
    [
        "Do the sum.",
        'Sure! Here is an instruction for these:\n\n"Do the sum."\n\nI hope that helps.',
        "**Instruction:** Do the sum.\nInput: 1 + 1\nOutput: 2",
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


def test_default_prompts_differ_in_the_reply_they_invite_even_from_a_repetitive_generator(engine):
    prompts = written(["Do the sum."] * 4, paper=False)[0].prompts
    assert len(set(prompts)) == 5 and sum("Do the sum." in prompt for prompt in prompts) == 1
    assert any("only the answer" in prompt for prompt in prompts) and any(
        "step by step" in p for p in prompts
    )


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
        prompts=None, prompt_model=lm_of(writer), database=Database(clusters=2, prompts_per_cluster=1)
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
