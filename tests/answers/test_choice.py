import pytest

from aps_dspy.answers import extract_choice

OPTIONS = ["A)27", "B)81", "C)90", "D)1,200", "E)None of these"]

BY_LETTER = [
    ("B", "B"),
    ("b.", "B"),
    ("(b)", "B"),
    ("B)81", "B"),
    ("**B**", "B"),
    ("B. 81", "B"),
    ("Option B", "B"),
    ("B\n\nA train covers 27 km, and then", "B"),
    ("B, because 9 * 9 = 81.", "B"),
    ("A train leaves at noon and B follows, so it is (C)", "C"),
    ("The answer is A.", "A"),
    ("The answer is A because 3 * 9 = 27.", "A"),
    ("The answer is a multiple of 9, namely (b).", "B"),
    ("The correct answer is:\n\n**C) 90**", "C"),
    ("The answer is 81 (option B).", "B"),
    ("The answer is therefore option (D).", "D"),
    ("Answer: [C]", "C"),
    ("Answer - C", "C"),
    ("Correct option: c", "C"),
    ('The answer is "C".', "C"),
    (r"$\boxed{\textbf{(C) }90}$", "C"),
    (r"\boxed{\text{C}}", "C"),
    ('{"answer": "C", "note": "A is close"}', "C"),
    ("<think>The answer is A.</think><ans>C</ans>", "C"),
    ("<think>9 * 10 = 90 <ans>C</ans>", "C"),
    ("So C is the correct answer.", "C"),
    ("Option A is wrong. Option C is correct. Option D is too large.", "C"),
    ("We get 90, which matches option C. The others are off by 9 or more.", "C"),
    ("I would go with C.", "C"),
    ("It is (C), not (A).", "C"),
    ("The answer is (C). Option A forgets the tax, and (B) doubles it.", "C"),
    ("The answer is B. Options A and C are too far off.", "B"),
    ("9 * 9 = 81.\n\nB) 81", "B"),
    ("A) 27\nB) 81\nC) 90\nD) 1200\nE) None\n\nB) 81", "B"),
    ("9 * 9 = 81. The answer is (C).", "C"),
    ("We get 88. No option matches, but the closest is (C) 90.", "C"),
    ("The answer is A. Wait, I misread it. The answer is C.", "C"),
    ("The answer is A. Actually, it should be C.", "C"),
    ("The answer is (B).\n\nQ: What is 3 * 9?\nThe answer is (A).", "B"),
    ("答案：C", "C"),
    ("答案是C。", "C"),
    ("Die Antwort ist C.", "C"),
    ("The answer is C?", "C"),
    ("The answer is B, I think.", "B"),
    ("The answer is B, A is too small.", "B"),
    ("The answer is (B) and (A) is wrong.", "B"),
    ("✅ **B. 81**\n\nWhy not the others?\n❌ A. 27 is too low\n❌ C. 90 is rounded", "B"),
    ("B — 81. It is a square, unlike option A.", "B"),
    ('{"choice": "B", "why": "A is too low"}', "B"),
    ("A) 27: too low\nB) 81: a square\nC) 90: rounded\n\nSo, B.", "B"),
    ("Final answer -> B", "B"),
    ("选B", "B"),
    ("A: B", "B"),
    ("A: 27", "A"),
]

BY_VALUE = [
    ("81", "B"),
    ("9 * 9 = 81. So there are 81 pens in 9 boxes.", "B"),
    ("The answer is $1200.00.", "D"),
    ("The answer is ninety.", "C"),
    (r"\boxed{27}", "A"),
    ("We get 88, so the answer is none of the above.", "E"),
    ("The answer is A. Oops, I made a mistake: 9 * 9 = 81.", "B"),
]

UNANSWERED = [
    None,
    "",
    "<think>The answer is B",
    "A train leaves at noon.",
    "A and B work together for 3 days.",
    "The answer is 88.",
    "We get 88. None of the options match.",
    "We get 88. None of these options is right.",
    "We get 88, which is not among the choices (A, B, C, D).",
    "The answer is not (A).",
    "The answer is either A or B.",
    "The answer is (A) or (B).",
    "The answer is F.",
    "The answer is D/M.",
    "The options are:\nA) 27\nB) 81\nC) 90",
    "A) 27\nB) 81\nC) 90",
    "Let's try option A.",
    "So P(A) = 0.3 and P(B) = 0.2.",
    "The speed is 27. Next, we multiply by the",
    "The answer is (A). No, that's wrong. We need to",
    "I cannot determine this.",
    "ANSWER: A, C",
    "A, C",
    "(A)(C)",
    "A and C",
    "Answer: A/C",
    "A\nC",
    "A) 27\nC) 90",
    "Answer: A (27) and C (90)",
    "The answer is A as well as C.",
    "答案是 A 和 C",
    "Answer: A & C",
    "Answer: A C",
    "Answer: AC",
    "The answer is A) 27 and C) 90.",
    "The answer is (A), (C).",
    "I choose option A or C.",
    r"\boxed{A}, \boxed{C}",
    '{"answer": ["A", "C"]}',
    "The answer is 27 or 81.",
    "A: Let's think step by step.",
]


@pytest.mark.parametrize(("reply", "expected"), BY_LETTER)
def test_reads_a_letter_with_or_without_the_options(reply, expected):
    assert extract_choice(reply, OPTIONS) == extract_choice(reply) == expected


@pytest.mark.parametrize(("reply", "expected"), BY_VALUE)
def test_a_value_picks_its_option(reply, expected):
    assert extract_choice(reply, OPTIONS) == expected
    assert extract_choice(reply) is None


@pytest.mark.parametrize("reply", UNANSWERED)
def test_a_reply_that_picks_nothing_gives_none(reply):
    assert extract_choice(reply, OPTIONS) is None


@pytest.mark.parametrize(
    ("options", "reply", "expected"),
    [
        (["A)20 min", "B)36 min", "C)20 min"], "It takes 20 minutes.", None),
        (["oak", "fir", "ash"], "The conifer is **fir**. Oak and ash lose their leaves.", "B"),
        (["A)1/5", "B)2/5"], "The probability is 0.4.", "B"),
        (["A)Rs.300", "B)Rs. 7.20"], "It costs Rs. 7.2.", "B"),
        (["A)42kms/hr", "B)43kms/hr"], "The speed is 43 km/h.", "B"),
        (["A)86 cm2", "B)68 cm2"], "The area is 86 cm².", "A"),
        (["A)3:5", "B)5:3", "C)13:5"], "So the ratio is 3 : 5.", "A"),
        (["A)750pi", "B)750"], r"The answer is $750\pi$.", "A"),
        (["A)750pi", "B)75pi"], "The answer is 750.", None),
        (["A)600, 400", "B)628, 372"], "So the numbers are 628 and 372.", "B"),
        (["A)x2/y2", "B)y3/x2"], "So the work is y^3/x^2.", "B"),
        (["A)12", "B)Cannot be determined"], "So it cannot be determined.", "B"),
        (["(a) Paris", "(b) Rome"], "The capital is Rome.", "B"),
        (["27", "81"], "81", "B"),
        (["A. 1", "B. 2", "C. 3", "D. 4", "E. 5", "F. 6"], "The answer is F.", "F"),
        (["A)1", "B)2"], "The answer is C.", None),
        (None, "The answer is (H).", "H"),
        (None, "The answer is x.", None),
        ([*"123456", "larch"], "A: Let's think step by step. It has cones, so it is the larch.", "G"),
        (["oak", "larch"], "It is not the larch.", None),
        (["E. coli", "B cells", "yeast"], "E. coli", "A"),
        (["T cells", "yeast", "B cells"], "The answer is B cells.", "C"),
        (["oak", "elm", "Both A and B"], "The answer is both A and B.", "C"),
        (["26,37", "27,36"], "The numbers are 27 and 36.", "B"),
        (["2 min 14 sec", "2 min 54 sec"], "It takes 2 minutes and 54 seconds.", "B"),
        (["B", "A"], "A", "A"),
        ({"A": "oak", "B": "fir"}, "fir", "B"),
        ([2, 1024], "The answer is 2^10.", "B"),
        (["9:15", "9:45"], "She arrives at 9:45.", "B"),
    ],
)
def test_options_in_other_forms(options, reply, expected):
    assert extract_choice(reply, options) == expected
