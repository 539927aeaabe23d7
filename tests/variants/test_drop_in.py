import asyncio
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest
from dspy.utils.callback import BaseCallback

from aps_dspy import APSError, PromptSelector
from tests.fakes import ADD, MULTIPLY, TwoSteps, accuracy, agent, aps, exact, examples, student

UNSEEN = examples(8, start=200)


class OwnThreads(TwoSteps):
    def forward(self, question):
        with ThreadPoolExecutor(1) as pool:
            notes = pool.submit(self.draft, question=question).result().notes
        return self.final(question=question, notes=notes)


class Shouting(dspy.Predict):
    def forward(self, question):
        return super().forward(question=question + "!")


class AsyncOnly(dspy.Module):
    def __init__(self):
        self.solve = student()

    async def aforward(self, question):
        return await self.solve.acall(question=question)


@pytest.mark.parametrize(
    "build",
    [
        student,
        lambda: dspy.ChainOfThought("question -> answer"),
        TwoSteps,
        lambda: Shouting("question -> answer"),
        AsyncOnly,
    ],
)
def test_it_works_on_any_module_and_leaves_it_untouched(engine, build):
    original = build()
    before = original.dump_state(), [type(predictor) for predictor in original.predictors()]
    program = aps().compile(original, trainset=examples())
    assert accuracy(program, UNSEEN) == 1
    assert (original.dump_state(), [type(predictor) for predictor in original.predictors()]) == before


def test_react_runs_once_for_each_prompt_and_input(engine):
    used = []
    react = agent(engine, used)
    with dspy.context(adapter=dspy.JSONAdapter()):
        program = aps(run_dir="run").compile(react, trainset=examples(20))
        assert (len(used), len(engine.requests)) == (60, 120)
        assert accuracy(program, UNSEEN) == 1


def test_votes_on_a_program_with_tools_need_a_declaration(engine):
    react = agent(engine, [])
    with pytest.raises(APSError, match="repeatable=True"):
        aps(k=3).compile(react, trainset=examples())
    assert not engine.requests
    with dspy.context(adapter=dspy.JSONAdapter()):
        program = aps(k=3, repeatable=True).compile(react, trainset=examples(20))
        assert all(vote.isdigit() for vote in program(question="sum of 1 and 2").aps.votes)


def test_only_the_named_predictors_get_the_prompt_also_after_loading(engine):
    aps(predictors=["final"]).compile(TwoSteps(), trainset=examples()).save("selector.json")
    program = PromptSelector(TwoSteps())
    program.load("selector.json")
    assert program("sum of 1 and 2").aps.calls == 2
    assert [ADD in text for text in engine.texts[-2:]] == [False, True]
    with pytest.raises(APSError, match="It has: draft, final.predict"):
        aps(predictors=["last"]).compile(TwoSteps(), trainset=examples())


def test_a_predictor_in_the_programs_own_thread_stops_the_compile(engine):
    with pytest.raises(APSError, match="'draft' ran without its prompt"):
        aps().compile(OwnThreads(), trainset=examples())
    assert not engine.requests


def test_a_predictor_behind_a_closure_stops_the_compile(engine):
    class Closure(dspy.Module):
        def __init__(self):
            self.solve = student()
            self.step = lambda question: self.solve(question=question)

        def forward(self, question):
            return self.step(question)

    with pytest.raises(APSError, match="'solve' ran without its prompt"):
        aps().compile(Closure(), trainset=examples())


def test_instructions_demos_traces_and_callbacks_are_kept(engine):
    class Counting(BaseCallback):
        started = 0

        def on_module_start(self, call_id, instance, inputs):
            self.started += 1

    original = dspy.Predict(dspy.Signature("question -> answer", "Answer in French."), callbacks=[Counting()])
    original.demos = [dspy.Example(question="Combien?", answer="trois")]
    program = aps().compile(original, trainset=examples())
    with dspy.context(trace=[]):
        prediction = program(question="sum of 1 and 2")
        assert [step[0] for step in dspy.settings.trace] == program.predictors()
    assert all("Answer in French." in text and "trois" in text for text in engine.texts)
    assert original.callbacks[0].started == len(engine.requests)
    assert prediction.keys() == ["answer"]


def test_it_runs_after_and_inside_another_optimizer(engine):
    labelled = dspy.BootstrapFewShot(metric=exact, max_labeled_demos=2).compile(
        TwoSteps(), trainset=examples(4)
    )
    program = aps().compile(labelled, trainset=examples())
    program.save("selector.json")
    again = PromptSelector(TwoSteps())
    again.load("selector.json")
    assert (
        [len(p.demos) for p in again.predictors()] == [len(p.demos) for p in labelled.predictors()] != [0, 0]
    )
    outer = dspy.BootstrapFewShot(metric=exact).compile(again, trainset=examples(4))
    assert accuracy(outer, UNSEEN) == 1 and outer.predictors()[0].demos[0].augmented


def test_threads_and_tasks_each_get_their_own_prompt(engine):
    program, rows = aps().compile(student(), trainset=examples()), examples(48, start=100)

    async def together():
        return await asyncio.gather(*(program.acall(**row.inputs()) for row in rows))

    for predictions in (
        program.batch(rows, num_threads=8, disable_progress_bar=True),
        asyncio.run(together()),
    ):
        assert [prediction.answer for prediction in predictions] == [row.answer for row in rows]
        assert [prediction.aps.prompt for prediction in predictions] == [MULTIPLY, ADD] * 24


def test_selection_reads_containers_and_never_images(engine):
    picture = dspy.Image(url="data:image/png;base64,SECRETPIXELS")
    rows = [
        dspy.Example(facts={"ask": [row.question], "n": 3}, photo=picture, answer=row.answer).with_inputs(
            "facts", "photo"
        )
        for row in examples()
    ]
    seeing = dspy.Predict("facts: dict, photo: dspy.Image -> answer")
    program = aps(prompts=None, max_calls=200, run_dir="run").compile(seeing, trainset=rows)
    assert accuracy(program, rows[:4]) == 1
    assert any(part.type == "image" for part in engine.requests[-1].messages[-1].parts)
    with open("run/outcomes.json") as file:  # noqa: PTH123
        assert "SECRETPIXELS" not in "".join([*engine.texts, file.read()])
