"""From the writer's reply to a usable prompt, and which prompts say the same thing."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from aps_dspy.answers import without_thoughts
from aps_dspy.inputs.encoder import embed

MAX_PROMPT_CHARACTERS = 1000
SAME_WORDS = 0.85
SAME_MEANING = 0.96

# "<instruction> and </instruction>" is an echo of the request.
TAGGED = re.compile(r"<(instruction|prompt)>(?! and </)(.*?)</\1>", re.DOTALL | re.IGNORECASE)
MARKERS = re.compile(r"\[\[ ## \w+ ## \]\]|```\w*|\*\*|</?[Ii]nstruction>")
PREAMBLE = re.compile(
    r"\A(?:(?:sure|certainly|of course|okay)\b[,.!]\s*)?"
    r"(?:(?:here(?:'s|’s| is| are)\b[^:\n]{0,120}"
    r"|(?:the |an? |new |proposed )?(?:instruction|prompt)[^:\n]{0,30}):\s*)?",
    re.IGNORECASE,
)
MORE_EXAMPLES = re.compile(r"^\W*(?:Input|Output|Example)\b[^:\n]{0,4}:", re.MULTILINE)


def instruction_in(reply: str) -> str:
    """The one paragraph of instruction, or "" if the reply holds none."""
    text = MORE_EXAMPLES.split(without_chatter(reply))[0]  # Small models carry on with the demonstrations.
    first, _, rest = text.strip().partition("\n\n")
    text = (f"{first}\n{rest}" if first.endswith(":") else first).strip()
    if len(text) > 1 and text[0] in "\"“'" and text[-1] in "\"”'":
        text = text[1:-1].strip()
    if len(text) > MAX_PROMPT_CHARACTERS:
        text = text[: text.rfind(".", 0, MAX_PROMPT_CHARACTERS) + 1]
    return text if re.search(r"[^\W\d_]{2}", text) else ""


def without_chatter(reply: str) -> str:
    """The reply without thinking, tags, markup or an opening such as "Sure, here it is:"."""
    text = without_thoughts(reply)[: 20 * MAX_PROMPT_CHARACTERS]
    if tagged := TAGGED.search(text):
        text = tagged[2]
    return PREAMBLE.sub("", MARKERS.sub("", text).strip())


def repeats(prompt: str, earlier: Sequence[str], encoder: str) -> bool:
    """Whether `prompt` is an exact or near duplicate, by its words or by its embedding."""
    words = _words(prompt)
    if any(SequenceMatcher(None, words, _words(other)).ratio() >= SAME_WORDS for other in earlier):
        return True
    if not earlier or not prompt.isascii():  # The default encoder gives unknown scripts one vector.
        return False
    vectors = embed([prompt, *earlier], encoder)
    return bool((vectors[1:] @ vectors[0]).max() >= SAME_MEANING)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
