import json
import shutil
from pathlib import Path

import pytest

from benchmarks import guarantee, read_lines, replay

pytestmark = pytest.mark.slow

INTENTS, ROWS = 6, 100


def shrink(source, folder):
    """The first rows of a table. Of banking77, a few intents, so that a classifier has enough of each."""
    folder.mkdir(parents=True)
    shutil.copy(source / "variants.json", folder)
    for name in ("train.jsonl", "test.jsonl"):
        rows = read_lines(source / name)
        intents = sorted({row["gold"] for row in rows})[:INTENTS]
        kept = [row for row in rows if row["gold"] in intents] if source.name == "banking77" else rows[:ROWS]
        (folder / name).write_text("\n".join(map(json.dumps, kept)))


def published(name):
    return json.loads(Path("out", f"{name}.json").read_text())["figures"]


@pytest.mark.filterwarnings("ignore:.*repeat an earlier input")
def test_the_savings_and_the_guarantee_on_small_tables(shared_data):
    folder, out = Path("savings"), Path("out")
    for table in ("banking77", "products", "winogrande"):
        shrink(shared_data / "savings" / table, folder / table)

    replay.main(savings_outcomes=folder, tables=("banking77",), seeds=1, output=out)
    assert [path.name for path in out.iterdir()] == ["savings.json"]
    labelled, unlabelled = published("savings")
    assert labelled["gain"] > 0 and labelled["dollars"] <= 15 and labelled["with no call"] > 50
    assert labelled["foreign answered locally"] <= 10
    assert labelled["foreign strange"] > 80 and labelled["strange"] < 20
    assert unlabelled["agreement"] >= 95 and unlabelled["dollars"] <= 100

    guarantee.main(folder, sizes=(30, 180), draws=1, compiles=1, output=out)
    rows = published("guarantee")
    too_few, enough = rows[::2], rows[1::2]
    assert [(row["passed"], row["loss"], row["dollars"]) for row in too_few] == [(0, 0, 100)] * 3
    assert any(row["passed"] and row["dollars"] < 100 for row in enough)
    assert all(bool(row["broken"]) == (row["loss"] > 100 * row["max_loss"]) for row in enough)
