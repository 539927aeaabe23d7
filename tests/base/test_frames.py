import datasets
import dspy
import numpy as np
import pandas as pd
import pytest

from aps_dspy import APSError
from aps_dspy.data import as_examples

ROWS = [{"text": "a", "tags": ["x", "y"], "stars": 1}, {"text": None, "tags": ["z"], "stars": 2}]


@pytest.mark.parametrize(
    "build",
    [
        list,
        iter,
        pd.DataFrame,
        lambda rows: pd.DataFrame([row | {"tags": np.array(row["tags"])} for row in rows], index=[7, 7]),
        lambda rows: datasets.Dataset.from_list(rows).with_format("numpy"),
        lambda rows: [dspy.Example(row) for row in rows],
    ],
)
def test_every_kind_of_table_gives_the_same_plain_examples(build):
    examples = as_examples(build(ROWS), ["text", "tags"])
    assert repr([example.toDict() for example in examples]) == repr(ROWS)
    assert examples[0].labels().keys() == ["stars"]


def test_a_missing_value_does_not_turn_a_frames_whole_numbers_into_decimals():
    rows = [{"id": 1, "stars": 7, "share": 0.5}, {"id": 2, "stars": None, "share": None}]
    rows = [row | {"weight": 2.0} for row in rows]
    frame = pd.DataFrame(rows, index=[3, 3])
    assert repr([example.toDict() for example in as_examples(frame, ["id"])]) == repr(rows)
    assert frame["stars"].dtype == float


def test_an_example_that_names_its_inputs_stays_as_it_is():
    example = dspy.Example(ROWS[0]).with_inputs("stars")
    assert as_examples([example], ["question"])[0] is example


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (pd.DataFrame(ROWS), r"takes 'question', but testset\[0\] has only: text, tags, stars"),
        ({"train": ROWS, "test": ROWS}, "keys train, test. Give one of its splits"),
        ("rows.csv", "load_file"),
        ([("a", "b")], r"testset\[0\] is a tuple"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
    ],
)
def test_a_refusal_names_its_cause(rows, cause):
    with pytest.raises(APSError, match=cause):
        as_examples(rows, ["question"], "testset")
