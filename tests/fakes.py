"""A fake model for testing logic. It can add under one prompt and multiply under another."""

import json
import re
import threading
from itertools import count

import dspy
from dspy.lm15 import Message, Response, Usage

from aps_dspy import APS, LinearEvaluator

ADD, MULTIPLY = "Add with care.", "Multiply with care."
PROMPTS = [ADD, MULTIPLY]
WRITTEN = [
    ADD,
    MULTIPLY,
    "Picture a number line.",
    "Use your fingers!",
    "Recall school tables.",
    "Guess, then refine.",
]
QUESTION = re.compile(r"(sum|product) of (\d+) and (\d+)")


def examples(n=40, start=0):
    rows = []
    for i in range(start, start + n):
        a, b = i + 3, i % 7 + 3
        kind, answer = ("sum", a + b) if i % 2 else ("product", a * b)
        rows.append(dspy.Example(question=f"What is the {kind} of {a} and {b}?", answer=str(answer)))
    return [row.with_inputs("question") for row in rows]


def exact(example, prediction, trace=None):
    return prediction.answer == example.answer


def student():
    return dspy.Predict("question -> answer")


def aps(**settings):
    """Word features keep tests quick, and tell these two kinds of question apart."""
    return APS(
        **{"metric": exact, "prompts": PROMPTS, "evaluator": LinearEvaluator(features="words")} | settings
    )


def solve(text):
    kind, a, b = QUESTION.findall(text)[-1]
    if (ADD if kind == "sum" else MULTIPLY) not in text:
        return "0"
    return str(int(a) + int(b) if kind == "sum" else int(a) * int(b))


def formatted(text, answer):
    """`answer` in every output field, in the form that the request's adapter asks for."""
    if not (fields := re.search(r"Your output fields are:\n(.*?)\n(?:All|\n)", text, re.DOTALL)):
        return answer
    names = re.findall(r"^\d+\. `(\w+)`", fields[1], re.MULTILINE)
    if "JSON object" in text:
        return json.dumps(dict.fromkeys(names, answer))
    return "".join(f"<{name}>{answer}</{name}>" for name in names)


class Model:
    def __init__(self):
        self.written = count()

    def __call__(self, text):
        if '"Your task is to"' in text or "<instruction>" in text or not QUESTION.search(text):
            return formatted(text, WRITTEN[next(self.written) % len(WRITTEN)])
        return formatted(text, solve(text))


class Engine:
    """`reply` maps a request's text to the reply's, or to a pair of it and a finish reason."""

    def __init__(self, reply=None):
        self.reply = reply or Model()
        self.requests, self.texts = [], []
        self.lock = threading.Lock()

    def complete(self, request):
        parts = [part for message in request.messages for part in message.parts]
        parts += [inner for part in parts if part.type == "tool_result" for inner in part.content]
        text = "\n".join([request.system or "", *(getattr(part, "text", "") for part in parts)]).strip()
        with self.lock:
            self.requests.append(request)
            self.texts.append(text)
        reply = self.reply(text)
        reply, reason = reply if isinstance(reply, tuple) else (reply, "stop")
        usage = Usage(input_tokens=len(text) // 4, output_tokens=len(reply) // 4 + 1)
        return Response(None, request.model, Message.assistant(reply), reason, usage)

    def __deepcopy__(self, memo):
        return self


class AsyncEngine:
    def __init__(self, engine):
        self.engine = engine

    async def complete(self, request):
        return self.engine.complete(request)


def lm_of(engine, name="fake/model", **options):
    return dspy.LM(name, engine=engine, async_engine=AsyncEngine(engine), **{"cache": False} | options)


def accuracy(program, rows):
    return sum(exact(row, program(**row.inputs())) for row in rows) / len(rows)


def rankings(program):
    return [program.rank(**row.inputs()) for row in examples(6, start=500)]


class TwoSteps(dspy.Module):
    def __init__(self):
        self.draft = dspy.Predict("question -> notes")
        self.final = dspy.ChainOfThought("question, notes -> answer")

    def forward(self, question):
        return self.final(question=question, notes=self.draft(question=question).notes)


def agent(engine, used):
    def look_up(word: str) -> str:
        used.append(word)
        return f"found {len(used)}"

    def reply(text):
        call = {"name": "submit", "args": {"answer": solve(text)}}
        if "found " not in text:
            call = {"name": "look_up", "args": {"word": "x"}}
        return json.dumps({"next_thought": "Go on.", "tool_calls": {"tool_calls": [call]}})

    engine.reply = reply
    return dspy.ReAct("question -> answer", tools=[look_up])


TOPICS = {"refund for my order": "billing", "password does not work": "login", "parcel is late": "delivery"}


def tickets(count, start=0):
    topics = list(TOPICS.items())
    rows = [(f"The {topics[i % 3][0]}, number {i}", topics[i % 3][1]) for i in range(start, start + count)]
    return [dspy.Example(question=q, answer=a).with_inputs("question") for q, a in rows]


def copier(text):
    """A model that can only repeat the answer of the last example that it is shown."""
    shown = re.findall(r"<answer>\s*([\w-]+)\s*</answer>", text)
    return formatted(text, shown[-1] if shown else "unsure")
