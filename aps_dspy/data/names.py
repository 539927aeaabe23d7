"""The names that columns usually have. Within a list of groups, an earlier group is preferred."""

import re

QUESTIONS = [
    {"question", "questions", "question_stem", "question_text"},
    {"problem", "query", "prompt", "stem", "goal", "hypothesis", "ctx"},
    {"instruction"},
    {"input", "inputs"},
    {"text", "sentence", "review", "tweet", "message"},
    {"messages", "conversation", "conversations"},
]

# These go with the question, before or after it.
BEFORE_QUESTION = {
    *("system", "system_prompt", "instruction", "instructions", "task_prefix"),
    *("body", "article", "story", "paragraph", "premise", "document"),
}
AFTER_QUESTION = {"input", "context", "passage"}

SCORED_OPTIONS = {"target_scores", "mc1_targets"}  # BIG-bench's and TruthfulQA's hold the answer too.
OPTIONS = {"options", "choices", "endings", "candidates", "answer_choices", "answer_options", *SCORED_OPTIONS}
ONE_OPTION = re.compile(
    r"(|(?:mcq?_|answer_)?(?:options?|choices?|answers?)|alternative|ans|ending|opt?|sol)_?([a-z]|\d{1,2})"
)
WRONG_OPTION = re.compile(r"(?:distractor|(?:incorrect|wrong)_answer)s?_?\d*")

ANSWERS = [
    {"answer", "answers"},
    {"label_text", "label_name", "answerkey", "answer_key", "final_answer", "final_ans", "correct_answer"},
    {"output", "target", "targets", "label", "gold", "correct", "expected", "ideal", "ground_truth"},
    {"gold_answer", "gold_label", "expected_answer", "expected_output", "correct_option", "cop"},
    {"answer_index", "answer_idx", "correct_index", "correct_choice", "correct_answer_num", "right_answer"},
    SCORED_OPTIONS,
]
# These are the answer only in a file that must have one, and has no better.
POSSIBLE_ANSWERS = [
    {"response", "completion", "solution", "reference"},
    {"category", "class", "sentiment", "intent"},
]
CLASSES = {
    *("label", "category", "class", "sentiment", "intent", "topic", "emotion", "tag"),
    *("labels", "categories", "classes", "sentiments", "intents", "topics", "emotions", "tags"),
}
# With one of these words in its name, a column's lists may hold answers that are each right.
ALTERNATIVES = {"answer", "answers", "aliases", "ideal", "reference", "references", "target", "targets"}
# Short values that repeat in one of these are headings, and no part of the question.
FILING = {"subject", "topic", "category", "type", "source", "domain", "difficulty", "section", "author"}

# A column with one of these words in its name explains the answer or files the row.
NOT_FOR_THE_MODEL = {
    *("answer", "answers", "label", "solution", "rationale", "explanation"),
    *("reasoning", "cot", "exp", "equation", "formula", "id", "url", "license", "canary", "date"),
}

QUESTION_NAMES = set().union(*QUESTIONS)
ANSWER_NAMES = set().union(*ANSWERS, *POSSIBLE_ANSWERS)


def plain_name(column: str) -> str:
    """Column names match whatever their case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", column.casefold()).strip("_")


def role_name(path: str) -> str:
    """The part of a dotted path that says what it holds: `choices` in question.choices."""
    *parents, last = map(_in_words, re.split(r"(?<=\w)\.(?=\w)", path))
    return parents[-1] if parents and last in ("text", "stem", "content", "value") else last


def _in_words(name: str) -> str:
    """correctAnswer is correct_answer."""
    return plain_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name))


def parent_of(column: str) -> str:
    """The object that a column is a part of. The text of an object counts as the object itself."""
    parent, _, last = column.rpartition(".")
    return parent if _in_words(last) == role_name(column) else parent.rpartition(".")[0]


def name_words(column: str) -> set[str]:
    return set(role_name(column).split("_"))


def may_be_input(column: str) -> bool:
    return NOT_FOR_THE_MODEL.isdisjoint(name_words(column))
