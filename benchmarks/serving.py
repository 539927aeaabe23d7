"""How soon a selector starts and how little it adds, for `benchmarks.speed`. Its inputs are real tickets."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import dspy
import numpy as np
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy import APS, LinearEvaluator, PromptSelector
from benchmarks import read_lines
from benchmarks.instant import AsyncInstant

ROOT = Path(__file__).parents[1]
EARLIER = "87908b9"  # Release 0.2.0.
EARLIER_NEEDS = ("webencodings",)  # Beside today's dependencies.
CALLERS = 64

PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
ENGINE = """
import dspy
from dspy.lm15 import Message, Response, Usage
class Engine:
    def complete(self, request):
        return Response(None, request.model, Message.assistant("<answer>1</answer>"), "stop", Usage(9, 5))
dspy.configure(lm=dspy.LM("instant/model", engine=Engine(), cache=False))
program = dspy.Predict("question -> answer")
"""
LOAD = """
from aps_dspy import PromptSelector
program = PromptSelector(program)
program.load("selector.json")
"""
ASK = "program(question='Why was my card declined at the shop?')\n"
# The model copies its last example, so that there is something to learn.
COMPILE = """
import json, re, sys, time, dspy
from dspy.lm15 import Message, Response, Usage
class Engine:
    def complete(self, request):
        shown = re.findall(r"<answer>\\s*(\\w+)", " ".join(message.text for message in request.messages))
        text = f"<answer>{shown[-1] if shown else 'unsure'}</answer>"
        return Response(None, request.model, Message.assistant(text), "stop", Usage(100, 5))
dspy.configure(lm=dspy.LM("instant/model", engine=Engine(), cache=False))
from aps_dspy import APS
optimizer = APS(metric=lambda example, prediction: prediction.answer == example.answer)
work, start = getattr(optimizer, sys.argv[1]), time.process_time()
work(dspy.Predict("question -> answer"), trainset=json.load(open("rows.json")))
print(time.process_time() - start)
"""


class CopyingEngine:
    """Answers at once, with the answer of the last example that it is shown."""

    def complete(self, request: Request) -> Response:
        shown = [message.text for message in request.messages if message.role == "assistant"]
        reply = Message.assistant(shown[-1] if shown else "<answer>unsure</answer>")
        return Response(None, request.model, reply, "stop", Usage(input_tokens=100, output_tokens=5))


class Process(NamedTuple):
    seconds: float
    printed: str


def process(arguments: Sequence[str], folder: str, code_in: Path = ROOT) -> Process:
    """Python with these arguments, in a process of its own."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(code_in)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, check=True
    )
    return Process(time.perf_counter() - start, done.stdout)


def compiled(rows: Sequence[dict[str, str]], **settings: Any) -> PromptSelector:
    optimizer = APS(lambda example, prediction: prediction.answer == example.answer, prompts=[], **settings)
    return optimizer.compile(dspy.Predict("question -> answer"), trainset=rows)


def starting(with_examples: PromptSelector) -> dict[str, float]:
    """Each process is timed several times, in turn with its rival."""
    scripts = {
        "bare": ["-c", ENGINE + ASK + PEAK],
        "selector": ["-c", ENGINE + LOAD + ASK + PEAK],
        "help": ["-m", "aps_dspy", "--help"],
        "import": ["-c", "import dspy"],
        "import and use": ["-c", "from dspy import LM, Predict"],
    }
    with TemporaryDirectory() as folder:
        with_examples.save(Path(folder, "selector.json"))
        runs = [{name: process(script, folder) for name, script in scripts.items()} for _ in range(5)]
    took = {name: float(np.median([run[name].seconds for run in runs])) for name in scripts}
    memory = int(runs[0]["selector"].printed) / int(runs[0]["bare"].printed)
    return {
        "load a selector with examples and answer once: time over bare DSPy's": took["selector"]
        / took["bare"],
        "load a selector with examples and answer once: memory over bare DSPy's": memory,
        "aps --help: time over `import dspy`": took["help"] / took["import"],
        "aps --help: time over `from dspy import LM, Predict`": took["help"] / took["import and use"],
    }


def timed(work: Callable[..., Any], *args: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def own_time(with_examples: PromptSelector, encoder: Any, texts: Sequence[str]) -> dict[str, float]:
    """What a selector adds to the bare program, on inputs that it has not seen."""
    bare = dspy.Predict("question -> answer")
    times = [
        (timed(with_examples, question=text), timed(bare, question=text), timed(encoder.encode, text))
        for text in texts
    ]
    whole, dspys, encoding = np.median(times, axis=0)
    return {"a request's own time over sentence-transformers' encode": (whole - dspys) / encoding}


def local_answers(rows: Sequence[dict[str, str]], encoder: Any, texts: Sequence[str]) -> dict[str, float]:
    """Against sentence-transformers and a logistic regression, called one input at a time."""
    from sklearn.linear_model import LogisticRegression

    program = compiled(rows, local=True, budget=0.05, max_calls=300)
    learner = LogisticRegression().fit(
        encoder.encode([row["question"] for row in rows]), [row["answer"] for row in rows]
    )
    settings, (for_threads, for_tasks) = dspy.settings.copy(), (texts[::2], texts[1::2])

    def ask(text: str) -> Any:
        with dspy.context(lm=settings["lm"]):
            return program(question=text)

    async def caller(own: Sequence[str]) -> None:
        for text in own:
            await program.acall(question=text)

    async def callers() -> None:
        await asyncio.gather(*(caller(for_tasks[first::CALLERS]) for first in range(CALLERS)))

    theirs = timed(lambda: [learner.predict_proba(encoder.encode([text])) for text in for_threads])
    with ThreadPoolExecutor(CALLERS) as pool:
        threads = timed(lambda: list(pool.map(ask, for_threads)))
    return {
        "local answers on 64 threads: rate over one input at a time": theirs / threads,
        "local answers to 64 async callers: rate over one input at a time": theirs
        / timed(asyncio.run, callers()),
    }


def compiling(rows: Sequence[dict[str, str]]) -> dict[str, float]:
    """A default compile of 3,000 instant calls and its estimate, in new processes, beside 0.2.0."""
    with TemporaryDirectory() as folder:
        archive, earlier = Path(folder, "earlier.zip"), Path(folder, "earlier")
        subprocess.run(["git", "archive", "--output", archive, EARLIER], cwd=ROOT, check=True)
        install = ["-m", "pip", "install", "--no-deps", "--target", str(earlier)]
        process([*install, str(archive), *EARLIER_NEEDS], folder)
        Path(folder, "rows.json").write_text(json.dumps(rows))
        figures = {}
        for work in ("compile", "estimate"):
            now, then = (
                float(process(["-c", COMPILE, work], folder, code).printed) for code in (ROOT, earlier)
            )
            figures[f"{work} on 1,000 rows: processor time over release 0.2.0's"] = now / then
    return figures


def serving(tickets: Path, unseen: Path) -> dict[str, float]:
    """`tickets` has the rows to compile on, and `unseen` further inputs."""
    from sentence_transformers import SentenceTransformer

    rows, encoder = read_lines(tickets)[:1000], SentenceTransformer(LinearEvaluator().encoder)
    texts = list({row["input"].strip() for row in read_lines(unseen)} - {row["question"] for row in rows})
    engine = CopyingEngine()
    with dspy.context(
        lm=dspy.LM("instant/model", engine=engine, async_engine=AsyncInstant(engine), cache=False)
    ):
        with_examples = compiled(rows, demos=True, local=False, max_calls=300)
        figures = starting(with_examples) | own_time(with_examples, encoder, texts[:200])
        return figures | local_answers(rows, encoder, texts[200:1200]) | compiling(rows)
