"""Find the inputs that are one question written in several ways, so that they count once.

A model that gets a question right also gets its twin right, so a twin is no new evidence. Five rules
find twins. They look texts up in a dictionary and never compare pairs, so time grows with the texts.

1. Texts are twins if their wording is equal: what is left without case, spacing, punctuation and
   courtesies such as "Please answer" and "Thanks".
2. A text is the twin of one that it contains, if all it adds is a remark before or after it: a few words,
   set off by punctuation, that hold no number, name, operator or negation.
3. A stock remark, which is found around many of the inputs, needs no punctuation to set it off.
4. Texts that differ only in stock remarks are twins if their answers are equal. That tells "Homework: ..."
   and "Urgent: ..." from "Translate: ..." and "Summarise: ...".
5. So are texts that differ only in numbers, as "Ticket 12: ..." and "Ticket 57: ...". But a template that
   the task fills in, as "Is 12 even?", has numbers that are the question. Only its serial numbers
   may differ.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import dspy
import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.storage import digest
from aps_dspy.base.values import Floats
from aps_dspy.inputs.view import id_of, input_id, input_text, inputs_of, labels_of

MIN_WORDING = 3  # With fewer words left, as in "Thanks, Ann", the courtesies were the message.
MIN_QUESTION = 6  # A shorter text is often part of another by chance.
MAX_REMARK = 8  # Words before a question, and words after it.
REMARK_CHARACTERS = 100  # How far from each end a remark is looked for.
MAX_OWN_REMARKS = 3  # A text with more remarks that occur nowhere else is a template, and they fill it in.
MIN_STOCK_USES, MIN_STOCK_SHARE = 3, 0.02  # The questions that a stock remark is around, among all texts.

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # In Thai, Japanese and Chinese a character is a word.
_PUNCTUATION = r""".,;:!?"'`_\-\u2010-\u201f\u2026¡¿«»、。「」،؛؟।\u200b-\u200f\ufeff"""
TOKEN = re.compile(
    rf"""
      [^\W\d_{_UNSPACED}]+                     # a word
    | (?:(?<![\w.])\.)? \d+ (?:\.\d+)*         # a number
    | [^\s{_PUNCTUATION}]                      # an operator, a bracket or another symbol
    | - (?=\s*(?:[\d(=>$]|\.\d|[b-hj-z]\b))    # a minus, unlike a hyphen
    | ! (?==|\w\b|\() | (?<=\d) ! (?=\s*[-+*/=?)])  # "not" and a factorial, unlike an exclamation
    """,
    re.VERBOSE,
)
NUMBER = re.compile(r" \.?\d[\d.]*")  # In a wording.
SUPERSCRIPT = re.compile("[²³¹\u2070-\u2079]+")
APOSTROPHE = re.compile("['\u2019]")
COURTESY = re.compile(
    r"^(?:q|query|problem|task):|\b(?:a:$|(?:"
    r"please|pls|kindly|hello|(?:hi|hey)(?: there(?=[,.!:]))?|good morning|excuse me|cheers|thx"
    r"|(?:many )?(?:thanks|thank you)(?: (?:so|very) much| a lot)?(?: in advance| for (?:your|the) help)?"
    r"|(?:can|could|would) you|tell me|let me know|help me(?: with this| out)?"
    r"|i (?:wonder|was wondering)|i (?:want|need|would like) to know"
    r"|(?:answer|solve)(?: (?:this|the following)(?: question| problem|(?=[,.!:?])))?"
    r"|(?:here is |heres |i have )(?:a|my|the) (?:quick )?question|(?:quick )?question|quick one"
    r")\b)"
)

OPENING_ENDS = re.compile(r"[.:;,!?\u2014\])-]\s|[\n。]")
CLOSING_STARTS = re.compile(r"(?<=[.!?])\s|[\n。]|\s(?=[(\[\u2014-])|(?<=[:\])\"])\s(?=[A-Z][a-z]+ [a-z])")
NAME = re.compile(r"(?<=\w),? +([A-Z][a-z]+)")  # A capital letter inside a sentence.
CHANGES_THE_QUESTION = re.compile(
    r"\d|[^\w\s()\[\]]|[(\[](?! \w)|(?<!\w )[)\]]|\b(?:"  # Brackets may only enclose words.
    r"no|not|never|none|nor|neither|cannot|without|except|false|wrong|opposite|reversed?"
    r"|(?:do|does|did|is|are|was|were|ca|wo|has|have|had|could|would|should)nt"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|dozen"
    r"|plus|minus|times|add|subtract|multiply|divided?|squared?|cubed?|half|halve|twice|double|triple|negate"
    r")\b"
)


class InputGroups:
    """Sorts examples into groups of near duplicates, by the whole of their inputs and their gold answers.

    `outputs` are the program's, which tell an example's answer from labels such as an id.
    """

    def __init__(self, examples: Sequence[dspy.Example] = (), outputs: Collection[str] = ()) -> None:
        inputs = list(map(inputs_of, examples))
        ids, texts = list(map(id_of, inputs)), list(map(input_text, inputs))
        # Hashing is slow and asked for often. Holding the examples keeps their ids from being reused.
        self._examples, self._ids = list(examples), dict(zip(map(id, examples), ids, strict=True))
        # Examples with no labels are not known to agree.
        answers = [repr(_gold(e, outputs) or name) for e, name in zip(examples, ids, strict=True)]
        members = defaultdict(set)
        for name, number in zip(ids, duplicate_groups(texts, ids, answers), strict=True):
            members[number].add(name)
        self._twins = {name: group for group in map(frozenset, members.values()) for name in group}
        self.uses = Counter(min(self._twins[name]) for name in ids)  # By a group's id.

    def input_id(self, example: dspy.Example) -> str:
        return self._ids.get(id(example)) or input_id(example)

    def twins(self, example: dspy.Example) -> frozenset[str]:
        """The ids of the example's input and of its near duplicates."""
        name = self.input_id(example)
        return self._twins.get(name) or frozenset([name])

    def group_id(self, example: dspy.Example) -> str:
        return min(self.twins(example))

    def shuffled(self, examples: Sequence[dspy.Example], seed: int) -> list[dspy.Example]:
        """One example of each group at random, then the other wordings. Exact repeats are left out.

        The order follows from each example alone, so new examples leave the others' order as it was.
        """
        by_input = defaultdict(list)
        for example in examples:
            by_input[self.input_id(example)].append(example)
        firsts: dict[str, dspy.Example] = {}
        others = []
        for name in sorted(by_input, key=lambda name: digest(seed, name)):
            for example in _with_distinct_labels(by_input[name]):
                if firsts.setdefault(self.group_id(example), example) is not example:
                    others.append(example)
        return [*firsts.values(), *others]


def _gold(example: dspy.Example, outputs: Collection[str]) -> list[Any]:
    labels = labels_of(example)
    names = labels.keys() & {"answer", *outputs} or labels.keys()
    return [(name, labels[name]) for name in sorted(names)]


def _with_distinct_labels(repeats: list[dspy.Example]) -> list[dspy.Example]:
    if len(repeats) == 1:
        return repeats
    by_labels = {digest(example.labels().toDict()): example for example in repeats}
    return [by_labels[labels] for labels in sorted(by_labels)]


class Reading(NamedTuple):
    """One way to take a text apart: a question, and the remarks around it. Each part is a wording."""

    opening: str
    question: str
    closing: str

    @property
    def remarks(self) -> tuple[str, str]:
        return self.opening, self.closing


def duplicate_groups(
    texts: Sequence[str], ids: Sequence[Hashable] = (), answers: Sequence[Hashable] = ()
) -> NDArray[np.intp]:
    """A number for each text, which repeats and near duplicates share. They count up from 0 as they appear.

    >>> duplicate_groups(["What is 2 + 3?", "What is 2 - 3?", "Please answer: what is 2+3. Thanks"])
    array([0, 1, 0])

    `ids` name whole inputs, where there may be more to one than its text. Texts with one id share a
    number. If one text has several ids, as one question about many images does, the ids tell them apart.
    `answers` are the gold answers, where they are known.
    """
    wordings = {text: _wording(text) for text in dict.fromkeys(texts)}
    readings = {reading for text, wording in wordings.items() for reading in _readings(text, wording)}
    inside = _shortest_questions([*_set_off(readings), *_stock(_around_inputs(wordings), len(wordings))])
    questions = [inside.get(wordings[text], wordings[text]) for text in texts]
    if len(answers):
        unwrapped = _without_remarks(_stock(readings, len(wordings)))
        questions = _joined_by_answer(questions, answers, [unwrapped[wordings[text]] for text in texts])
        unnumbered = _without_idle_numbers(dict(zip(questions, answers, strict=True)))
        questions = _joined_by_answer(questions, answers, [unnumbered[question] for question in questions])
    names: list[Hashable] = list(questions)
    if len(ids):
        ids_of_text = Counter(text for text, _ in set(zip(texts, ids, strict=True)))
        names = [
            ("id", id_) if ids_of_text[text] > 1 or not text else name
            for text, id_, name in zip(texts, ids, names, strict=True)
        ]
        name_of_id: dict[Hashable, Hashable] = {}
        names = [name_of_id.setdefault(id_, name) for id_, name in zip(ids, names, strict=True)]
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)


def group_means(values: Floats, groups: NDArray[np.intp]) -> Floats:
    """One row for each group, in the order of their numbers: the mean of its rows, leaving NaN out."""
    numbers, group_of_row = np.unique(groups, return_inverse=True)
    sums, counts = np.zeros((2, len(numbers), *values.shape[1:]))
    np.add.at(sums, group_of_row, np.nan_to_num(values))
    np.add.at(counts, group_of_row, ~np.isnan(values))
    return np.where(counts > 0, sums / counts.clip(1), np.nan)


def _wording(text: str, least: int = MIN_WORDING) -> str:
    """The words, numbers and symbols that make the question, each after one space."""
    # NFKC would write a superscript as a plain digit, and 2³ is not 23.
    text = SUPERSCRIPT.sub(r"^\g<0>", text).replace("\u2212", "-")
    plain = " ".join(APOSTROPHE.sub("", unicodedata.normalize("NFKC", text).casefold()).split())
    tokens = TOKEN.findall(COURTESY.sub(" ", plain))
    if len(tokens) < least:
        tokens = TOKEN.findall(plain) or [plain]
    return " ".join(["", *tokens])


def _set_off(readings: Collection[Reading]) -> list[Reading]:
    """The readings whose question is another input, by rule 2."""
    # Some input must start with the question and some must end with it. Otherwise it is only a shared
    # template or context, as in "<passage> Who won?" and "<passage> Who lost?".
    starts = {reading.question for reading in readings if not reading.opening}
    ends = {reading.question for reading in readings if not reading.closing}
    wrapped = [r for r in readings if any(r.remarks) and r.question in starts and r.question in ends]

    uses = Counter(reading.remarks for reading in wrapped)
    own_remarks = Counter(reading.question for reading in wrapped if uses[reading.remarks] == 1)
    return [r for r in wrapped if own_remarks[r.question] <= MAX_OWN_REMARKS or uses[r.remarks] > 1]


def _around_inputs(wordings: dict[str, str]) -> set[Reading]:
    """Each input as it is, and as any other input with a few harmless words around it."""
    inputs = set(wordings.values())
    heads = {tuple(wording.split(maxsplit=MIN_WORDING)[:MIN_WORDING]) for wording in inputs}
    readings = set()
    for text, wording in wordings.items():
        words = wording.split()
        for start in range(min(MAX_REMARK, len(words) - MIN_WORDING) + 1):
            if tuple(words[start : start + MIN_WORDING]) not in heads:
                continue
            for stop in range(max(len(words) - MAX_REMARK, start + MIN_WORDING), len(words) + 1):
                opening, closing = " ".join(["", *words[:start]]), " ".join(["", *words[stop:]])
                question = wording[len(opening) : len(wording) - len(closing)]
                if question in inputs and _is_harmless(opening + closing, text):
                    readings.add(Reading(opening, question, closing))
    return readings


def _is_harmless(remark: str, text: str) -> bool:
    if not remark:
        return True
    names = {name.casefold() for name in NAME.findall(text)}
    return not CHANGES_THE_QUESTION.search(remark) and names.isdisjoint(remark.split())


def _stock(readings: Collection[Reading], texts: int) -> list[Reading]:
    """The readings that share their question with another, and have stock remarks or none.

    Stock remarks are fewer than the questions that they wrap, unlike the words that fill in a template.
    """
    forms = Counter(reading.question for reading in readings)
    shared = [reading for reading in readings if forms[reading.question] > 1]
    uses = Counter(reading.remarks for reading in shared)
    least = max(MIN_STOCK_USES, MIN_STOCK_SHARE * texts)
    return [r for r in shared if not any(r.remarks) or uses[r.remarks] >= max(least, forms[r.question])]


def _shortest_questions(readings: Collection[Reading]) -> dict[str, str]:
    """By the wording that was read. A text joins one question and no further, so no chains can grow."""
    longest_first = sorted(readings, key=lambda r: (len(r.question), r.question), reverse=True)
    return {"".join(reading): reading.question for reading in longest_first}


def _without_remarks(stock: Iterable[Reading]) -> defaultdict[str, list[str]]:
    """By wording, the questions that rule 4 finds inside it."""
    inside = defaultdict(list)
    for reading in stock:
        inside["".join(reading)].append(reading.question)
    return inside


def _without_idle_numbers(answer_of: dict[str, Hashable]) -> dict[str, list[str]]:
    """By question, what is left of it without the numbers that rule 5 lets differ, if there are any."""
    bare = {question: NUMBER.sub("", question) for question in answer_of}
    templates = _templates(bare)
    filled_in = _without_serial_numbers({q: text for q, text in bare.items() if text in templates})
    # A number that changes the answer was no serial number.
    answers = Counter(text for text, _ in {(text, answer_of[q]) for q, text in filled_in.items()})
    bare |= filled_in
    apart = _templates(bare) | {text for text, count in answers.items() if count > 1}
    return {question: [] if text in apart else [text] for question, text in bare.items()}


def _templates(bare: dict[str, str]) -> set[str]:
    """The texts that are filled in more often than there would be questions, if all were filed as often.

    Joining those by their answer would leave a task with few labels hardly any inputs.
    """
    return {text for text, uses in Counter(bare.values()).items() if uses > len(bare) / uses}


def _without_serial_numbers(template_of: dict[str, str]) -> dict[str, str]:
    """A place in a template holds serial numbers if most questions bring a new number to it."""
    uses, seen = Counter(template_of.values()), defaultdict(set)
    for question, template in template_of.items():
        for place, number in enumerate(NUMBER.findall(question)):
            seen[template, place].add(number)

    def without(question: str, template: str) -> str:
        numbers = enumerate(NUMBER.findall(question))
        kept = [number for place, number in numbers if len(seen[template, place]) <= uses[template] / 2]
        return "".join([template, *kept])

    return {question: without(question, template) for question, template in template_of.items()}


def _joined_by_answer(questions: list[str], answers: Sequence[Hashable], cores: list[list[str]]) -> list[str]:
    """The question of each text, once those that share a core and an answer go by the first of theirs."""
    twins = defaultdict(set)
    for question, answer, own_cores in zip(questions, answers, cores, strict=True):
        for core in own_cores:
            twins[core, answer].add(question)
    first: dict[str, str] = {}
    for group in twins.values():
        least = min(group)
        for question in group:
            first[question] = min(first.get(question, question), least)
    return [first.get(question, question) for question in questions]


def _readings(text: str, wording: str) -> Iterator[Reading]:
    """Every way to take remarks off the ends of a text, among them taking none."""
    start, end = text[:REMARK_CHARACTERS], text[-REMARK_CHARACTERS:]
    openings = _remarks([start[: cut.end()] for cut in OPENING_ENDS.finditer(start)])
    closings = _remarks([end[cut.start() :] for cut in CLOSING_STARTS.finditer(end)][::-1])
    for opening in filter(wording.startswith, openings):
        for closing in filter(wording.endswith, closings):
            question = wording[len(opening) : len(wording) - len(closing)]
            if question.count(" ") >= max(MIN_QUESTION, opening.count(" "), closing.count(" ")):
                yield Reading(opening, question, closing)


def _remarks(parts: list[str]) -> set[str]:
    """The wordings of those ever longer parts of a text that leave its question as it is."""
    remarks = {""}
    for part in parts:
        wording = _wording(part, least=0)
        if wording.count(" ") > MAX_REMARK or CHANGES_THE_QUESTION.search(wording) or NAME.search(part):
            break
        remarks.add(wording)
    return remarks
