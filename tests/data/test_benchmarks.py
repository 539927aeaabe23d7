import datasets
import pytest

from aps_dspy import APSError
from aps_dspy.data import load_benchmark
from aps_dspy.data.synthetic import synthetic_examples

HUB = {
    ("openai/gsm8k", "main"): {"question": "How many?", "answer": "Add them.\n#### 2,125"},
    ("ChilleD/MultiArith",): {"question": " How many? ", "final_ans": "2125"},
    ("deepmind/aqua_rat", "raw"): {
        "question": "How many?",
        "options": ["A)1", "B)2"],
        "rationale": "So B.",
        "correct": "B",
    },
}


@pytest.mark.parametrize(("name", "answer"), [("gsm8k", "2125"), ("multiarith", "2125"), ("aqua", "B")])
def test_the_hubs_documented_columns(monkeypatch, name, answer):
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *path, split: datasets.Dataset.from_list([HUB[path]])
    )
    (example,) = load_benchmark(name, "test")
    assert (example.question, example.answer) == ("How many?", answer)
    assert example.inputs().keys() == ["question", "options"][: 1 + (name == "aqua")]


@pytest.mark.parametrize(
    ("name", "sizes"), [("gsm8k", [7473, 1319]), ("multiarith", [420, 180]), ("aqua", [2131, 254])]
)
def test_the_local_files(shared_data, monkeypatch, name, sizes):
    monkeypatch.setenv("APS_DATA_DIR", str(shared_data / "datasets"))
    assert [len(load_benchmark(name, split)) for split in ("train", "test")] == sizes


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(APSError, match="gsm8k, multiarith, aqua"):
        load_benchmark("svamp")


def test_the_synthetic_splits_share_no_input():
    assert (
        len({example.question for split in ("train", "test") for example in synthetic_examples(split)}) == 240
    )
