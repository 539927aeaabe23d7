import pytest

from aps_dspy.answers import extract_choice, extract_number, without_thoughts

FORMS = [
    "<think>{}</think>{}",
    "<THINK>\n{}\n</THINK>\n\n{}",
    "<thinking>{}</thinking>{}",
    "<thought>{}</thought>{}",
    "<reasoning>{}</reasoning>{}",
    '<details type="reasoning" done="true">\n<summary>Thought</summary>\n{}\n</details>\n{}',
    "<seed:think>{}</seed:think>{}",
    "{}</think>{}",
    "{}[/THINK]{}",
    "<think>{}</think>{}</think>",
    "<think>Hm.</think>{}</think>{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "{}<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>{}",
    "analysis{}assistantfinal{}",
    "<|channel>thought\n{}<channel|>{}",
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
]


@pytest.mark.parametrize("form", FORMS)
def test_only_what_follows_the_thought_counts(form):
    assert without_thoughts(form.format("Is it 8?", "She has 9 pens.")) == "She has 9 pens."
    assert extract_number(form.format("The answer is 8. No, 9.", "She has 9 pens.")) == "9"
    assert extract_choice(form.format("The answer is A.", "B")) == "B"


@pytest.mark.parametrize("opening", ["<think>", "[THINK]", "<|channel|>analysis<|message|>", "analysis"])
def test_a_thought_that_is_never_closed_says_nothing(opening):
    reply = opening + "The answer is 8, but let me check"
    assert (without_thoughts(reply), extract_number(reply)) == ("", None)


def test_what_was_said_before_a_thought_stays():
    assert without_thoughts("Paris<think>Or Lyon?</think>") == "Paris"
    assert without_thoughts("Paris<think>Or Lyon?") == "Paris"


@pytest.mark.parametrize(
    "text",
    [
        "Reason inside <think></think> tags, then answer.",
        "Reason between <think> and </think> tags.",
        "Start with `<think>`.",
        "The final analysis shows 3.",
        "It is 3. Here is my response: 3",
    ],
)
def test_text_that_only_speaks_of_thinking_is_kept(text):
    assert without_thoughts(text) == text
