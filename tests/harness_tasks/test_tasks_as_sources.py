"""`aps compile` and `aps compare` on lm-eval tasks, and their agreement with `aps eval`."""

import json
from pathlib import Path

import lm_eval
import pytest
import yaml

from aps_dspy import APSError, Results
from aps_dspy.harness_tasks.source import TaskSource
from tests.fakes import ADD, QUESTION, examples, solve

STOCK = Path(lm_eval.__file__).parent / "tasks"


def task_file(name, splits=("train", "test"), folder="multiarith", **config):
    files = {split: f"data/{folder}/{split}.jsonl" for split in splits}
    local = {"dataset_path": "json", "dataset_name": None}
    local |= {"dataset_kwargs": {"data_files": files, "cache_dir": "hf"}}
    if "include" not in config:
        local |= {"training_split": "train" if "train" in splits else None, "test_split": splits[-1]}
        local |= {"doc_to_text": "Q: {{question}}\nA:", "doc_to_target": "final_ans"}
    Path("tasks").mkdir(exist_ok=True)
    Path("tasks", f"{name}.yaml").write_text(yaml.safe_dump({"task": name, **local, **config}))
    return f"tasks/{name}.yaml"


def logged(filter_name):
    lines = next(Path("out").rglob("samples*")).read_text().splitlines()
    return [sample for sample in map(json.loads, lines) if sample["filter"] == filter_name]


def stock_gsm8k():
    return task_file("math", folder="gsm8k", include=str(STOCK / "gsm8k/gsm8k.yaml"))


def stock_triviaqa():
    Path("data/trivia").mkdir()
    for split, rows in {"train": examples(), "validation": examples(4, start=100)}.items():
        lines = [{"question": r.question[:-1], "answer": {"aliases": ["many", r.answer]}} for r in rows]
        Path("data/trivia", f"{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return task_file(
        "trivia", ("train", "validation"), "trivia", include=str(STOCK / "triviaqa/default.yaml")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "filter_name"),
    [
        (lambda: "aps_aqua", "stated-answer"),
        (stock_gsm8k, "flexible-extract"),
        (stock_triviaqa, "remove_whitespace"),
    ],
    ids=["ours", "gsm8k", "triviaqa"],
)
def test_compare_and_eval_agree_on_every_item(run, server, task, filter_name):
    task = task()
    flags = f"{task} --prompts prompts.txt --metric {filter_name} @"
    if task != "aps_aqua":
        server.reply = lambda text: f"{solve(text)}.\nQuestion: and 7?"  # Right only if cut at a stop string.
    assert run(f"compare {flags} --methods fixed")[0] == run(f"compile {flags} --method fixed")[0] == 0
    asked = set(server.answered)
    server.answered.clear()
    assert run(f"eval selector.json --tasks {task} --log_samples --output_path out @")[0] == 0
    assert len(server.answered) == 4 and set(server.answered) <= asked

    results, samples = Results.load("comparison/results.json"), logged(filter_name)
    assert [item.id.rpartition("-")[2] for item in results.items] == [str(s["doc_id"]) for s in samples]
    scores = [outcome.score for outcome in results.trials[0].outcomes]
    assert scores == [sample["exact_match"] for sample in samples] and set(scores) == {0, 1}


def test_eval_tells_a_classifier_its_labels(run, server):
    rows = [{"question": "Win now!", "label": "spam"}, {"question": "See you.", "label": "ham"}]
    Path("data/mail").mkdir()
    Path("data/mail/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = task_file("mail", ("test",), "mail", doc_to_text="{{question}}", doc_to_target="label")
    server.reply = lambda text: "spam"
    assert run("compile data/mail/test.jsonl --method original @")[0] == 0
    assert run(f"eval selector.json --tasks {task} --log_samples --output_path out @")[0] == 0
    assert "Win now!\n\nAnswer with one of: ham, spam" in server.answered
    assert [sample["exact_match"] for sample in logged("none")] == [1, 0]


def test_a_task_with_one_split_needs_a_division_that_eval_then_keeps(run, server):
    task = task_file("lone", splits=("train",), training_split=None)
    assert "Give --train-first N" in run(f"compile {task} @")[2] and not server.bodies
    assert run(f"compile {task} --train-first 30 --prompts prompts.txt @")[0] == 0
    assert {int(QUESTION.findall(text)[-1][1]) for text in server.answered} == set(range(3, 33))
    assert run(f"eval selector.json --tasks {task} --limit 4 --log_samples --output_path out @")[0] == 0
    assert [sample["doc_id"] for sample in logged("none")] == [30, 31, 32, 33]


def test_no_test_document_is_trained_on_or_shown_and_none_is_its_own_shot():
    source = TaskSource(task_file("lone", ("train",), training_split=None, num_fewshot=3), train_first=6)
    for number, example in enumerate(source.trainset()):
        *shots, own = (int(match[1]) - 3 for match in QUESTION.findall(example.question))
        assert own == number and len(shots) == 3 and set(shots) <= set(range(6)) - {own}

    with Path("data/multiarith/train.jsonl").open("a") as file:
        file.write(Path("data/multiarith/test.jsonl").read_text())
    with pytest.warns(UserWarning, match="4 training documents are also test documents"):
        assert len(TaskSource(task_file("leaky")).trainset()) == 40


def test_a_users_include_path_adds_to_our_tasks(run, server):
    task_file("mine", description=ADD + " ")
    assert run("compile mine --include-path tasks --method original @")[0] == 0
    line = "eval selector.json --tasks mine,aps_multiarith --include_path tasks --output_path out @"
    assert run(line)[0] == 0
    assert json.loads(next(Path("out").rglob("results*")).read_text())["results"].keys() == {
        "mine",
        "aps_multiarith",
    }


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"output_type": "multiple_choice", "doc_to_choice": ["a", "b"], "doc_to_target": 0}, "likelihoods"),
        ({"metric_list": [{"metric": "bleu"}]}, "not a mean"),
        ({"repeats": 4}, "several replies"),
        ({"training_split": "test"}, "apart from its test documents"),
    ],
)
def test_a_task_that_cannot_be_trained_on_is_refused(config, cause):
    with pytest.raises(APSError, match=cause):
        TaskSource(task_file("odd", **config)).trainset()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("svamp", "gsm8k, multiarith"),
        ("absent.yaml", "no file absent.yaml"),
        ("aps_math", "group of tasks"),
        ("aps_gsm8k --metric f1", "its filters stated-answer, flexible-extract"),
        ("gsm8k --num-fewshot 2", "lm-eval:gsm8k"),
    ],
)
def test_a_mistaken_source_gets_one_line(run, source, cause):
    status, _, error = run(f"compile {source} @")
    assert status == 1 and cause in error.splitlines()[-1]
