"""Separate what a reasoning model thought from what it then said."""

import re

THINKING_ADVICE = 'Raise max_tokens, or stop its thinking with reasoning_effort="none".'

_TAG = r"(?:\w{1,10}:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
# "Think inside <think></think> tags" only speaks of the markers.
_NOT_MENTIONED = rf"(?!(?: ?(?:and |\.\.\. ?)?(?:</{_TAG}>|\[/THINK]))?(?:`(?!`)| tags?\b))"
_ROLE = r"(?:<\|end\|>\s{0,5})?(?:<\|start\|>assistant)?"
_CHANNEL_OPTIONS = r"(?:[^<\n]{0,80}(?:<\|constrain\|>\w{0,20})?<\|message\|>)?"

_OPENINGS = [
    rf"(?i:<{_TAG}>|\[THINK]){_NOT_MENTIONED}",  # DeepSeek, Qwen, Magistral and most others
    rf"{_ROLE}<\|channel\|>(?:analysis|commentary){_CHANNEL_OPTIONS}",  # gpt-oss
    r"\A\s{0,5}(?:assistant)?analysis(?=[A-Z])",  # gpt-oss, from a server that drops special tokens
    r"<\|channel>thought",  # Gemma
    r"◁think▷",  # Kimi
    r'<details type="reasoning"[^<>]{0,100}>',  # Open WebUI
    r"<\|begin_of_thought\|>|<\|START_THINKING\|>",  # OpenThinker, Command
    r"\A\s{0,5}Here (?:is my thought process|are my reasoning steps):",  # Granite, Apriel
]
_CLOSINGS = [
    rf"(?i:</{_TAG}>|\[/THINK]){_NOT_MENTIONED}",
    rf"{_ROLE}<\|channel\|>final{_CHANNEL_OPTIONS}",
    r"assistantfinal",
    r"<channel\|>",
    r"◁/think▷",
    r"<\|end_of_thought\|>|<\|END_THINKING\|>",
    r"\[BEGIN FINAL RESPONSE]",
]
_MARKER = re.compile(
    rf"(?P<opening>{'|'.join(_OPENINGS)})|{'|'.join(_CLOSINGS)}|(?P<phrase>Here is my response:|</details>)"
)
_WRAPPER = re.compile(
    r"<\|(?:return|end|im_end|eot_id|endoftext|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>"
    r"|\[END FINAL RESPONSE]"
)
_SIGNS = ("<", "[", "◁", "analysis", "assistantfinal", "Here ")  # Every marker has one of these in it.
_ANSWER_TAG = re.compile("<ans(?:wer)?>")
# A chat template may write the opening tag itself. Then the closing one has a line of its own.
_FIRST_THOUGHT = re.compile(
    r"\A(?:<think>.*?(?:</think>|\Z)|(?:(?!<think>).)*?^</think>$)", re.DOTALL | re.MULTILINE
)


def after_thinking(reply: str) -> str:
    """The reply without the `<think>` block that opens it. For text that is kept, so nothing else is cut.

    >>> after_thinking("<think>Be brief.</think>End it with </think>.")
    'End it with </think>.'
    """
    return _FIRST_THOUGHT.sub("", reply.strip()).strip()


def without_thoughts(text: str) -> str:
    """What a model said, without the reasoning that it wrote between its thinking markers.

    A closing marker with no opening ends a thought that began in the request. A thought that is never closed
    runs to the end, so a model that only thought has said nothing.

    >>> without_thoughts("<think>8? No, 9.</think>She has 9 pens.")
    'She has 9 pens.'
    >>> without_thoughts("[THINK]The answer is 8, but let me check")
    ''
    """
    _, spoken = split_thoughts(text)
    return spoken.strip()


def split_thoughts(text: str) -> tuple[str, str]:
    """The finished thoughts in `text`, and all that stands outside any. An unfinished one is in neither."""
    if not any(sign in text for sign in _SIGNS):
        return "", text
    thoughts: list[str] = []
    spoken: list[str] = []
    is_thinking, position, end = False, 0, len(text.rstrip())
    for marker in _MARKER.finditer(text):
        if marker["phrase"] and not is_thinking:
            continue  # Plain words are a marker only inside a thought.
        piece, position = text[position : marker.start()], marker.end()
        if is_thinking:
            thoughts.append(piece)
        elif marker["opening"] or (thoughts and position == end):  # Some models close again as they stop.
            spoken.append(piece)
        else:
            thoughts += [*spoken, piece]
            spoken = []
        is_thinking = bool(marker["opening"])
    rest = text[position:]
    if is_thinking:  # A model that tags its answer has stopped thinking, though it forgot to say so.
        tag = _ANSWER_TAG.search(rest)
        rest = rest[tag.start() :] if tag else ""
    return "\n".join(thoughts), _WRAPPER.sub("", "\n".join(filter(None, [*spoken, rest])))
