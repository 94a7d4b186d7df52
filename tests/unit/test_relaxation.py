"""A gate that has relaxed every guard that it can, and that likes every score."""

import random
from dataclasses import replace

import numpy as np
import pytest

from hitproof.analyzer.cache.entries import Candidate, Entry
from hitproof.analyzer.cache.gates.factory import gate_of
from hitproof.analyzer.cache.gates.features import FEATURES, FEATURES_BY_VERSION, FEATURES_VERSION
from hitproof.analyzer.cache.guards import GUARDS, HARD_GUARDS
from hitproof.analyzer.text.echoed_words import echoes, states
from hitproof.core.errors import SettingsError
from hitproof.core.gate_parameters import GateParameters
from hitproof.core.routes import Policy
from hitproof.core.settings import parse_settings
from hitproof.core.settings.routes import PolicySettings
from tests.traffic import START

ZEROS = dict.fromkeys(FEATURES, 0.0)
LAX = GateParameters(
    ZEROS, ZEROS, dict.fromkeys(GUARDS.keys() - HARD_GUARDS, 0.0), 9.0, 0.5, -1.0, FEATURES_VERSION
)
LEARNED = Policy(1, PolicySettings(), "", LAX, exact_only=False, learning=False)
FEES = ["Why was I charged 5 euros?", "There is a fee on my statement", "Explain this extra cost"]
CLOSING = ["I want to close my account", "Delete my profile for good", "How do I leave the bank?"]


def choice(question, prompts, answers=(), policy=LEARNED):
    """The prompts are of one answer group, nearest first."""
    candidates = []
    for n, prompt in enumerate(prompts):
        answer = answers[n] if n < len(answers) else "label"
        vector = np.eye(len(prompts), dtype=np.float32)[n]
        entry = Entry(str(n), b"", prompt, vector, START, 1, 1, answer.__str__)
        candidates.append(Candidate(0.9 - n / 100, entry))
    return gate_of(policy).choose(question, candidates, ())


@pytest.mark.parametrize(
    ("prompts", "refusal"),
    [
        (FEES, None),
        (FEES[:1], "guard:number"),
        (FEES[:2], "guard:number"),
        ([FEES[0], FEES[0].lower(), FEES[0].rstrip("?")], "guard:number"),
        ([FEES[0], "Explain this fee of 5 euros", "I paid 5 euros extra"], "guard:number"),
    ],
)
def test_an_answer_earns_a_relaxation_by_several_wordings_that_vary_there(prompts, refusal):
    assert choice("Why was I charged 9 euros?", prompts).refusal == refusal


def test_a_pair_that_no_guard_refuses_needs_nothing_earned():
    assert choice("why was i charged five euros", FEES[:1]).refusal is None


@pytest.mark.parametrize(
    "question",
    [
        "I do not want to close my account",
        "After a long talk with my family I have no wish to close anything",
        "Please don't delete the savings that are held in my profile",
        "By no means am I asking that you close the account that I opened",
        "I refuse to close my account",
        "I decided against closing my account",
        "I want to open my account",
        "I do not know why I should close the account that I have with you",
        "I am not sure I want you to go and close the account that I have",
        "I know how it is done, but I do not want to close the account that I have",
        "I am going to avoid closing my account",
        "The last thing I want is to close my account",
        "I do not know what makes you think I want to close my account",
        "I don't understand how you could think I want to close my account",
        "I would love to not close the account that I have with you",
        "I want to keep my account rather than close it",
        "I went against closing my account",
        "I would prefer not to close the account that I have with you",
    ],
)
def test_the_opposite_request_is_refused_whatever_the_score(question):
    assert choice(question, CLOSING).refusal == "guard:reversal"


@pytest.mark.parametrize(
    "question",
    [
        "I need to close my account",
        "I am not happy, so shut everything down and close the account",
        "The app does not suit me and I would like this account closed",
        "I do not know what I have to do to close the account that I have with you",
        "I am going to close my account",
        "One last thing I want to close my account",
    ],
)
def test_the_same_request_hits_even_with_a_negation_beside_it(question):
    assert choice(question, CLOSING).refusal is None


def test_a_denial_hits_where_the_answer_was_given_for_it_and_its_opposite_does_not():
    prompts = ["I don't recognize this charge", "Who took my money?", "Unknown payment in the app"]
    assert choice("I do not recognize a payment from a shop", prompts).refusal is None
    assert choice("I recognize this charge", prompts).refusal == "guard:reversal"


@pytest.mark.parametrize(
    ("prompt", "answer", "echoed"),
    [
        ("I am Maria, reset my password", "Sure Maria. Open the app.", {"maria"}),
        ("i am maria, reset my password", "Maria, open the app.", {"maria"}),
        ("Maria here. Reset my password", "Maria can open the app.", {"maria"}),
        ("My name is Maria", '{"name": "maria"}', {"maria"}),
        ("my name is maria", '{"name": "Maria"}', {"maria"}),
        ("I am Will", "Hello Will, we will help.", {"will"}),
        ("Меня зовут Иван", "Привет, Иван!", {"иван"}),
        ("Send five hundred euros", "Sent 500.", {"500"}),
        ("Send $1,250.00", '{"amount": 1250}', {"1250"}),
        ("Show me 73", "See https://example.com/items/73/details", {"73"}),
        ("Unlock jo_doe", "jo_doe is unlocked", {"jo_doe"}),
        ("my name is bob", "hi bob", {"bob"}),
        ("i am maria, reset my password", "open the app maria", {"maria"}),
        ("send money to john", '{"to": "john"}', {"john"}),
        ("unlock priyak for me", "We unlocked priyak.", {"priyak"}),
        ("i am locked, i need to cancel", "you are locked, so cancel", set()),
        ("Sorry, the app won't open", "Sorry, reinstall the app if it won't.", set()),
        ("WHERE IS MY CARD", "Your card is on its way.", set()),
        ("quiero cambiar contraseña ahora", "para cambiar contraseña, abre ajustes", set()),
        ("how do refunds work", "Refunds take 5 days. How else can I help?", set()),
        ("Can I get a new one?", "1. Open the app. I can help.", set()),
        ("I am Maria and paid 20", "Open the app.", set()),
        ("Is Apple Pay there?", "apple_pay", set()),
    ],
)
def test_what_an_answer_repeats(prompt, answer, echoed):
    assert echoes(prompt, answer) == echoed


def test_a_prompt_always_states_what_its_own_answer_repeats():
    rng, parts = random.Random(0), "Ann ann İz Straße 7 1,200 two #41 a_b O'Neil . , ! \n May ２"
    for _ in range(2000):
        prompt, answer = (" ".join(rng.choices(parts.split(" "), k=6)) for _ in range(2))
        assert states(prompt, echoes(prompt, answer)), (prompt, answer)


def test_an_echo_is_served_only_to_a_prompt_that_states_it():
    prompts = [f"Ana asks: {each}" for each in FEES[:2]] + ["Ana wonders", "Explain, Ana"]
    answers = ["Hello Ana, it is a fee."] * len(prompts)
    assert choice("Ana asks: why was I charged?", prompts, answers).refusal is None
    assert choice("Bo asks: why was I charged?", prompts, answers).refusal is not None
    answers = [f"It is a fee of {n}." for n in (5, 6, 7)]
    prompts = ["Why was I charged 5?", "There is a fee of 6", "Explain this cost of 7"]
    assert choice("Why was I charged 9?", prompts, answers).refusal == "guard:echo"


def test_an_answer_of_the_same_group_that_repeats_nothing_is_served_instead():
    chosen = choice("Why was I charged 9 euros?", FEES, ["The 5 euros are a fee."])
    assert (chosen.refusal, chosen.candidate.entry.id) == (None, "1")


def test_the_fixed_gate_refuses_an_echo_too():
    fixed = replace(LEARNED, learned_gate=None)
    stored, asked = ["i am maria and forgot my password"], "How can a lost password be reset?"
    assert choice(asked, stored, ["Open the app."], fixed).refusal is None
    assert choice(asked, stored, ["Hi Maria, open the app."], fixed).refusal == "guard:echo"


def test_a_hard_guard_must_be_a_guard():
    assert parse_settings("[defaults]\nhard_guards = ['number']").route("r").hard_guards
    with pytest.raises(SettingsError, match="'numbers' is not a guard"):
        parse_settings("[defaults]\nhard_guards = ['numbers']")


def test_a_gate_stored_with_fewer_features_still_scores_and_obeys():
    eleven = dict.fromkeys(FEATURES[:11], 0.0)
    older = replace(
        LEARNED, learned_gate=replace(LAX, weights=eleven, means=eleven, features_version=1)
    )
    assert choice("Why was I charged 9 euros?", FEES, policy=older).refusal is None
    assert choice("Why was I charged 9 euros?", FEES[:1], policy=older).refusal == "guard:number"


def test_a_gate_that_a_later_release_fitted_serves_nothing():
    later = replace(LEARNED, learned_gate=replace(LAX, features_version=FEATURES_VERSION + 1))
    assert choice(FEES[0], FEES).refusal is None
    assert choice(FEES[0], FEES, policy=later).refusal == "unknown_features"


def test_the_newest_version_has_every_feature():
    assert FEATURES_BY_VERSION[FEATURES_VERSION] == FEATURES
