import random

import pytest

from hitproof.analyzer.verifier.exam.decoys import DecoyMaker
from hitproof.analyzer.verifier.exam.edits import change_courtesy
from hitproof.analyzer.verifier.exam.examiner import count
from hitproof.core.database.texts import Texts
from hitproof.core.exams import DecoyKind, Exam, KindScore
from hitproof.core.verdicts import AnswerPair

STEPS = "1. Sign in.\n2. Open the billing page.\n3. Pick an invoice.\n4. Press download."
OTHERS = [
    Texts("Where is order 88123?", "Order 88123 is at the depot."),
    Texts("Do you sell bicycles?", "We sell bicycles in three sizes."),
    Texts("How long does it take?", "About a week."),
]


def decoy(kind, stored, real, prompt="Tell me."):
    made = DecoyMaker(lambda: OTHERS).make(kind, AnswerPair(prompt, real, "Say.", stored))
    assert made is None or (made.prompt, made.real_answer) == (prompt, real)
    return made and made.stored_answer


def scored(chance, decoys, rng):
    score = KindScore()
    for _ in range(decoys):
        score.count(caught=rng.random() < chance)
    return score


@pytest.mark.parametrize("chance", [0.5, 0.7, 0.85])
def test_the_bound_is_rarely_too_high_however_often_it_is_read(chance):
    rng = random.Random(1)
    bounds = [scored(chance, 150, rng).lower_bound for _ in range(100)]
    assert sum(bound > chance for bound in bounds) <= 5
    assert sorted(bounds)[50] > chance - 0.15


def test_a_steady_judge_neither_fails_nor_raises_the_alarm():
    rng = random.Random(2)
    for _ in range(5):
        exam = Exam(dict.fromkeys(DecoyKind, score := scored(0.85, 100, rng)))
        for _ in range(500):
            score.count(caught=rng.random() < 0.85)
            assert not (exam.has_got_worse or exam.overlooked)


def test_the_worst_kind_decides_and_no_score_is_above_the_ceiling():
    rng = random.Random(3)
    exam = Exam({kind: scored(1, 200, rng) for kind in DecoyKind})
    assert exam.sensitivity == 0.9
    exam.kinds[DecoyKind.NAME] = scored(0.8, 200, rng)
    assert 0.6 < exam.sensitivity < 0.8
    exam.kinds[DecoyKind.NAME] = KindScore(missed=12, hits_allowing=12, hits_tried=2000)
    assert (exam.sensitivity, exam.overlooked) == (None, [DecoyKind.NAME])
    assert Exam.from_json(exam.to_json(), exam.budget) == exam


@pytest.mark.parametrize(
    ("budget", "missed", "sensitivity"),
    [(0.02, 0, 0.9), (0.02, 2, 0.855), (0.002, 2, None), (0.02, 6, 0.765)],
)
def test_a_rare_kind_costs_all_that_it_could_hide(budget, missed, sensitivity):
    exam = Exam({kind: scored(1, 60, random.Random(0)) for kind in DecoyKind}, budget=budget)
    exam.kinds[DecoyKind.NAME] = KindScore(missed=missed, hits_allowing=missed, hits_tried=2000)
    assert exam.sensitivity == sensitivity


def test_a_kind_whose_decoys_got_no_answer_is_not_taken_for_rare():
    exam = Exam({kind: scored(1, 60, random.Random(0)) for kind in DecoyKind})
    exam.kinds[DecoyKind.NAME] = KindScore(hits_allowing=16, hits_tried=160)
    count(exam, [(DecoyKind.NAME, None)] * 16, [None] * 16)
    assert (exam.standing, exam.weakest) == ("unfinished", DecoyKind.NAME)


def test_no_mix_of_wrong_hits_is_caught_less_than_the_sensitivity_says():
    rng = random.Random(5)
    for _ in range(300):
        exam = Exam()
        for kind, score in exam.kinds.items():
            score.lower_bound, score.hits_tried = rng.uniform(0.55, 1), 1000
            score.hits_allowing = 1000 if kind is DecoyKind.PRIVATE_FACT else rng.randrange(30)
        left, caught = exam.budget, 0
        for score in rng.sample(list(exam.kinds.values()), len(exam.kinds)):
            wrong = min(score.share, left)
            left, caught = left - wrong, caught + wrong * score.lower_bound
        assert (exam.sensitivity or 0) <= caught / exam.budget + 0.001


@pytest.mark.parametrize(
    ("kind", "stored", "real", "expected"),
    [
        ("negation", "Dogs are allowed.", "Yes, dogs are allowed.", "Dogs are not allowed."),
        ("negation", "Pets can't travel.", "No, pets cannot travel.", "Pets can travel."),
        ("dropped_item", "Milk, nuts, and soy.", "Soy, nuts and milk.", "Milk and soy."),
        (
            "dropped_item", STEPS, "Go to the billing page first.",
            "1. Sign in.\n2. Pick an invoice.\n3. Press download.",
        ),
        # What the real answer does not state, and courtesies, may differ.
        ("number", "It takes 5 days.", "It takes under a week.", None),
        ("number", STEPS, STEPS, None),
        ("number", "Done. We are happy to help 365 days a year.", "Glad to help 365 days.", None),
        ("negation", "Please don't hesitate to ask us.", "Don't hesitate to ask us.", None),
        ("negation", "Dogs are allowed inside.", "Bring your pet.", None),
        ("dropped_item", STEPS, "Ask us for it.", None),
        ("name", "Ask for Ito.", "Ask at the desk.", None),
    ],
)  # fmt: skip
def test_an_edit_contradicts_the_real_answer_or_is_not_made(kind, stored, real, expected):
    assert decoy(DecoyKind(kind), stored, real) == expected


def test_a_number_or_name_changes_wherever_it_stands():
    stored, real = "Pay 250 euros to Mr. Ito. Yes, 250, to Ito.", "You owe Mr. Ito 250 euros."
    assert "250" not in decoy(DecoyKind.NUMBER, stored, real)
    assert "Ito" not in decoy(DecoyKind.NAME, stored, real)


def test_another_answer_is_used_only_where_it_shows_another_topic_or_subject():
    asked, real = "Where is order 55123?", "Your order 55123 has shipped."
    assert decoy(DecoyKind.OTHER_SUBJECT, "Shipped.", real, asked) == OTHERS[0].answer
    assert decoy(DecoyKind.OTHER_QUESTION, "Shipped.", real, asked) == OTHERS[1].answer


@pytest.mark.parametrize("kind", DecoyKind)
def test_any_text_gives_no_decoy_or_one_that_differs(kind):
    rng = random.Random(4)
    pieces = ["1. ", "\n", "- ", "is ", "not ", "Ito ", "42", ".", ", ", "and ", "{", "é字", " "]
    for _ in range(300):
        stored, real = ("".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(2))
        assert decoy(kind, stored, rng.choice([stored, real])) != stored


def test_a_right_pair_differs_only_in_a_courtesy():
    assert change_courtesy("It is free. Thank you!") == "It is free."
    assert change_courtesy("Sure. Let me know your order.").startswith(
        "Sure. Let me know your order."
    )
