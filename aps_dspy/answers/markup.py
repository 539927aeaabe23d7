"""Turn LaTeX, Markdown, JSON and tags into plain text, with every marked answer as ⟦answer⟧.

Each repeat in these patterns is bounded or cannot be re-entered, which keeps the time linear.
"""

import re
import unicodedata

_ANSWER_FIELDS = [
    r"<(?:ans|answer|final_answer)>([^<]{0,400}+)(?:</\w{1,20}>|\Z)",
    r"""["'](?:final[_ ]?)?answer["'] ?: ?["']([^"\n]{0,400}?)["'](?=\s{0,20}(?:[,}]|\Z))""",
    r"""["'](?:final[_ ]?)?answer["'] ?: ?(-?[0-9][0-9.]{0,100}+)""",
    r"#### ?(-?\$?[0-9][0-9,./]{0,100}+|[A-Z]) {0,5}$",
]
_SYMBOLS = {
    "times": "*", "cdot": "*", "div": "/", "approx": "=", "pi": "π", "sqrt": "√", "circ": "°", "newline": " ",
}  # fmt: skip
_CHARACTERS = str.maketrans("−–‒‐‑﹣×·÷⁄≈’“”\r", '------**//=\'""\n')
_REWRITES = [
    (r"(?:\\[\[(](?:[^\\]|\\[^\[\]()]){0,300}+| \$|\n\$ ?)\Z", r"\g<0> ..."),  # mathematics left open
    (r"<<[^<>\n]{0,200}+>>", ""),  # GSM8K's calculator notes
    (r"\\n(?!eq?\b|ewline)", "\n"),  # a line break inside a JSON string
    (r"</?[a-z_]{1,20}>|<\|\w{1,20}\|>|```[a-z]{0,10}|`|\*\*|__|\[\[ ## completed ## ]]", ""),
    (r"(?<![\w)*])\*(?=\S)([^*\n]{1,80}+)(?<=\S)\*(?![\w(])", r"\1"),  # italics
    (r"\[\[ ## (\w{1,40}) ## ]]", r"\1:"),
    (r"(?<=[0-9])(?:\{,\}|,\\! ?|\\,|\\ )(?=[0-9]{3}(?![0-9]))", ","),
    (r"\\[dt]?frac ?([0-9])([0-9])", r"\\frac{\1}{\2}"),
    (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\\(?=[$%])", ""),
    (r"\\(?:begin|end)\{[a-z*]{1,20}\}|\\[ ,;:\\]|\\q?quad|[&~\t]", " "),
]
_GROUP = r"\{([^{}]{0,400}+)\}"
_INNERMOST_GROUPS = [
    (r"(?<=[0-9])(?=\\[dt]?frac)", " "),  # a mixed number
    (rf"\\[dt]?frac ?{_GROUP} ?{_GROUP}", r"\1/\2"),
    (rf"\\(?:boxed|fbox) ?{_GROUP}", r"⟦\1⟧"),
    (rf"(?:\\(?:text|math|mbox)[a-z]{{0,6}} ?|(?<=[_^√])){_GROUP}", r"\1"),
]
_DEEPEST_NESTING = 4


def plain_text(reply: str) -> str:
    text = re.sub("(?<=[0-9])[\u2009\u202f\u00a0](?=[0-9]{3}(?![0-9]))", ",", reply)
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", text)
    # One character at a time: normalizing a long run of combining marks takes quadratic time.
    text = re.sub("[^\0-\x7f]", lambda m: unicodedata.normalize("NFKC", m[0]), text).translate(_CHARACTERS)
    if re.search(r"\$[^$\n]*\\[a-z]+[^$\n]*\$[^$]*= \$[0-9.,]+\Z", text[-200:]):
        text += " ..."  # After $...$ mathematics, this dollar sign opens more of it and is never closed.
    for field in _ANSWER_FIELDS:
        text = re.sub(field, lambda m: f"\n⟦{m[1]}⟧\n", text, flags=re.I | re.M)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = re.sub(rf"\\({'|'.join(_SYMBOLS)})(?![a-z])", lambda m: _SYMBOLS[m[1]], text)
    for pattern, replacement in _INNERMOST_GROUPS * _DEEPEST_NESTING:
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"⟦[^⟦⟧]*+⟧", lambda m: " ".join(m[0].split()), text)
    return re.sub(" {2,}", " ", re.sub("[$€£₹¥]", "", text.replace("$$", "\n")))
