import json
import subprocess
import sys
from pathlib import Path

import dspy
import lm_eval
import pytest

from aps_dspy import APSError, PlainAdapter, Variant
from aps_dspy.harness_tasks import PATH, task_manager
from aps_dspy.harness_tasks.model import ProgramLM
from tests.fakes import ADD, lm_of, student
from tests.fixed_selector import selector_of
from tests.server import KEY


def evaluate(program, task, prompt="", **options):
    with dspy.context(adapter=PlainAdapter()):
        manager = task_manager(prompt, include_defaults=False)
        return lm_eval.simple_evaluate(ProgramLM(program), tasks=[task], task_manager=manager, **options)[
            "results"
        ]


@pytest.mark.slow
def test_the_stock_command_runs_the_group_on_a_chat_api_with_shots_and_a_prompt(server):
    solve = server.reply
    server.reply = lambda text: f"Question: which?\n\nThe answer is {solve(text)}, for 2 reasons."
    model = [
        "--model",
        "local-chat-completions",
        "--model_args",
        f"model=mine,base_url={server.url}/chat/completions",
    ]
    flags = [
        "--apply_chat_template",
        "--num_fewshot",
        "1",
        "--metadata",
        json.dumps({"prompt": ADD}),
        "--output_path",
        "out",
    ]
    command = [
        sys.executable,
        "-m",
        "lm_eval",
        "run",
        *model,
        "--tasks",
        "aps_math",
        "--include_path",
        str(PATH),
        *flags,
    ]
    subprocess.run(command, check=True, capture_output=True)
    results = json.loads(next(Path("out").rglob("results*.json")).read_text())["results"]
    assert {name: scores["exact_match,stated-answer"] for name, scores in results.items()} == dict.fromkeys(
        results, 0.5
    )
    assert len(results) == 4 and results["aps_gsm8k"]["exact_match,flexible-extract"] == 0
    assert {(body["temperature"], body["max_tokens"], len(body["stop"])) for body in server.bodies} == {
        (0, 1000, 0)
    }
    assert "WORKED" in server.answered[0] + server.answered[4] + server.answered[8] and "SECRET" not in str(
        server.bodies
    )


def test_any_program_is_a_model_and_never_sees_the_gold(engine):
    seen = []

    class Spy(dspy.Module):
        def __init__(self):
            self.solve = student()

        def forward(self, **inputs):
            seen.append(inputs)
            return self.solve(**inputs)

    assert evaluate(Spy(), "aps_aqua", prompt=ADD)["aps_aqua"]["exact_match,stated-answer"] == 0.5
    assert {tuple(inputs) for inputs in seen} == {("question",)} and "SECRET" not in str(seen)
    with pytest.raises(APSError, match="needs 'answer'"):
        evaluate(dspy.Predict("question, answer -> reply"), "aps_multiarith")


def test_two_programs_never_share_cached_answers(engine):
    adding = dspy.Predict(dspy.Signature("question -> answer", ADD))
    results = [
        evaluate(program, "aps_multiarith", use_cache="cache") for program in (student(), adding, adding)
    ]
    assert [result["aps_multiarith"]["exact_match,stated-answer"] for result in results] == [0, 0.5, 0.5]
    assert len(engine.requests) == 8


def other_task(**config):
    data = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "data/multiarith/test.jsonl"}, "cache_dir": "hf"},
    }
    return {"task": "other", "test_split": "test", "doc_to_text": ADD + " {{question}}", **data, **config}


def test_other_generative_tasks_run_and_log_likelihood_ones_are_refused(engine):
    assert evaluate(student(), other_task(doc_to_target="final_ans"))["other"]["exact_match,none"] == 0.5
    with pytest.raises(APSError, match="no log-likelihoods"):
        evaluate(
            student(), other_task(output_type="multiple_choice", doc_to_choice=["a", "b"], doc_to_target=0)
        )


@pytest.mark.parametrize("name", ["multiarith", "aqua"])
def test_aps_eval_agrees_with_aps_run_on_every_item(run, name):
    assert run(f"compile {name} --prompts prompts.txt --method fixed @")[0] == 0
    ran = [json.loads(line) for line in run(f"run selector.json --data {name} @")[1].splitlines()]
    assert (
        run(f"eval selector.json --tasks aps_{name} --log_samples --output_path out --run-dir other @")[0]
        == 0
    )
    samples = [json.loads(line) for line in next(Path("out").rglob("samples*")).read_text().splitlines()]
    assert [(s["filtered_resps"][0], s["exact_match"]) for s in samples] == [
        (row["answer"], row["score"]) for row in ran
    ]
    assert not any(KEY in path.read_text() for path in Path("out").glob("*/*.json*"))


def test_cached_requests_never_hold_an_earlier_prompt(engine, monkeypatch):
    monkeypatch.setattr("lm_eval.caching.cache.PATH", "requests")
    for prompt in ("Guess.", ADD):
        evaluate(student(), "aps_multiarith", prompt, cache_requests=True)
        assert prompt in engine.texts[-1]


def test_a_temperature_that_would_not_be_sent_is_refused(engine):
    with pytest.raises(APSError, match="asks for temperature 0.7"):
        evaluate(student(), "aps_multiarith", gen_kwargs={"temperature": 0.7})
    evaluate(
        dspy.Predict("question -> answer", temperature=0.7), "aps_multiarith", gen_kwargs="temperature=0.7"
    )
    assert {request.config.temperature for request in engine.requests} == {0.7}


@pytest.mark.parametrize("name", ["max_gen_toks", "max_new_tokens"])
def test_a_tasks_token_limit_is_sent_or_refused(run, server, name):
    task = other_task(doc_to_target="final_ans", generation_kwargs={"until": [], name: 32768})
    Path("long.yaml").write_text(json.dumps(task))
    run("compile multiarith --method original @")
    status, _, error = run("eval selector.json --tasks long.yaml @")
    assert status == 1 and "--max-tokens 32768" in error and not server.bodies
    for limit in (32768, 50):
        server.bodies.clear()
        assert (
            run(f"eval selector.json --tasks long.yaml --max-tokens {limit} --output_path {limit} @")[0] == 0
        )
        results = json.loads(next(Path(str(limit)).rglob("results*")).read_text())
        assert results["configs"]["other"]["generation_kwargs"]["max_gen_toks"] == limit
        assert [body["max_tokens"] for body in server.bodies] == results["config"]["aps_max_tokens"] * 4
        assert server.bodies[0]["max_tokens"] == limit


def test_the_limit_of_every_model_that_may_answer_counts(engine):
    short = selector_of(student(), [Variant(model="short")], models={"short": lm_of(engine, max_tokens=20)})
    with pytest.raises(APSError, match="up to 1000 tokens, and the program's stop at 20"):
        evaluate(short, "aps_multiarith")
    evaluate(short, "aps_multiarith", gen_kwargs={"max_gen_toks": 20})
    assert len(engine.requests) == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tasks aps_multiarith --gen_kwargs temperature=0.7", "Use --temperature"),
        ("--config config.yaml", "Use --temperature"),
        ("--tasks aps_multiarith --output_path train.csv/out", "can't be written"),
        ("--tasks aps_multiarith --model_args api_key=x", "into its results"),
        ("--limit 4", "Name what to run"),
        ("", "Name what to run"),
    ],
)
def test_eval_refuses_before_the_first_call(run, server, flags, cause):
    Path("config.yaml").write_text("tasks: [aps_multiarith]\ngen_kwargs: {top_p: 0.5}")
    run("compile multiarith --method original @")
    status, _, error = run(f"eval selector.json {flags} @")
    assert status == 1 and cause in error and not server.bodies


def test_eval_asks_afresh_unless_its_folder_is_named(run, server):
    run("compile multiarith --method original @")
    line = "eval selector.json --tasks aps_multiarith @"
    said = [run(line + flags)[2] for flags in ("", "", " --run-dir mine", " --run-dir mine")]
    assert ["reused" in error for error in said] == [False, False, False, True] and len(server.bodies) == 12


def test_eval_takes_added_models_and_programs(run, server):
    added = "--add-model large --add-program rule=tests.cli.test_models:sums"
    assert run(f"compile multiarith --prompts prompts.txt {added} @")[0] == 0
    assert "--add-program rule=module:name" in run("eval selector.json --tasks aps_multiarith @")[2]
    assert run(f"eval selector.json --tasks aps_multiarith --output_path out {added} @")[0] == 0
    results = json.loads(next(Path("out").rglob("results*")).read_text())
    assert results["results"]["aps_multiarith"]["exact_match,stated-answer"] == 1
