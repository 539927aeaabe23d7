import dspy

from tests.fakes import ADD, MULTIPLY, QUESTION, accuracy, aps, examples, formatted, solve, student

USELESS, RARE = "Guess.", "Mind the thousands."


def test_a_hopeless_candidate_stops_costing_and_the_rest_buys_more_inputs(engine):
    optimizer = aps(prompts=[ADD, MULTIPLY, USELESS], max_calls=240, run_dir="run")
    program = optimizer.compile(student(), trainset=examples(100))
    assert sum(USELESS in text for text in engine.texts) == 12
    assert program.report.assessment.inputs == 76 and program.report.calls == 240
    assert "Dropped as hopeless after their first inputs: 'Guess.'" in str(program.report)
    assert "Left out" not in str(program.report)
    assert "for having too few scores: 'Guess.'" in str(optimizer.fit(student(), "run").report)


def test_a_free_program_is_never_dropped(engine):
    program = aps(programs={"rule": lambda question: "none"}).compile(student(), trainset=examples())
    assert "Dropped" not in str(program.report)


def test_a_specialist_whose_inputs_come_late_is_kept(engine):
    def reply(text):
        _, a, b = QUESTION.findall(text)[-1]
        if int(a) < 1000:
            return formatted(text, solve(f"{ADD} {MULTIPLY} {text}") if ADD in text else "0")
        return formatted(text, str(int(a) + int(b)) if RARE in text else "0")

    engine.reply = reply
    large = [
        dspy.Example(question=f"Add up large amounts: the sum of {n} and 1", answer=str(n + 1))
        for n in range(1000, 1008)
    ]
    large = [row.with_inputs("question") for row in large]
    for seed in range(6):
        program = aps(prompts=[ADD, RARE], seed=seed).compile(student(), trainset=examples(54) + large[:6])
        assert "Dropped" not in str(program.report) and accuracy(program, large[6:]) == 1
