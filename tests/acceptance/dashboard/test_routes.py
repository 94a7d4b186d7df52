"""What the pages say of routes, and what their dialogs do, in a real browser."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from hitproof.controller.rollout import actions
from hitproof.dashboards.html.markup import money, share
from tests.llm_server import INPUT_TOKENS
from tests.pages import button, confirm, sees, settled
from tests.service import serve
from tests.traffic import record


def row_of(page, route):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=route, exact=True))


def test_each_dialog_opens_empty_and_says_what_it_will_do_and_what_it_did(site, page):
    site.promoted("faq")
    site.visit(page, "route", route="faq")
    dialog, outcome = page.get_by_role("dialog"), page.get_by_role("status").filter(has_text="Done")
    button(page, "Promote").click()
    expect(dialog).to_contain_text("It would be refused.")
    expect(button(page, "Confirm")).to_be_disabled()
    page.get_by_text("Force it").click()
    expect(dialog).to_contain_text("Forced by an operator")
    confirm(page, " ")
    sees(page, "Give a reason.")
    page.get_by_label("Reason, for").fill("meant for Promote")
    page.keyboard.press("Escape")

    for verb, will, did in [
        ("Demote", "would go from serving to shadow", "faq (shadow): Stopped by"),
        ("Promote", "would go from shadow to serving", "faq (serving): The stop is lifted"),
        ("Pause", "would stay in serving", "paused by"),
        ("Resume", "would stay in serving", "resumed by"),
    ]:
        expect(dialog).to_have_count(0)
        button(page, verb).click()
        expect(dialog).to_contain_text(will)
        expect(page.get_by_label("Reason, for")).to_have_value("")
        expect(dialog.get_by_role("checkbox", checked=True)).to_have_count(0)
        confirm(page, f"testing {verb}")
        expect(outcome).to_contain_text(did)
        last = site.history("faq")[-1]
        assert last["actor"] == "on-call" and last["reason"].endswith(f"given: testing {verb}")


def test_promote_on_a_stopped_route_without_proof_says_that_it_only_lifts_the_stop(site, page):
    site.hits("young", [("yes", "yes")] * 3)
    actions.demote(site.engine, "young", "someone")
    site.visit(page, "route", route="young")
    button(page, "Promote").click()
    expect(page.get_by_role("dialog")).to_contain_text("would stay in shadow: The stop is lifted.")
    confirm(page, "it is over")
    sees(page, "young (shadow): The stop is lifted.")


def test_an_open_page_follows_a_demotion_and_shows_the_jump_first(site, page):
    site.promoted("drifting")
    site.visit(page, "route", route="drifting")
    expect(page.locator(".pill.good").first).to_have_text("serving")
    site.hits("drifting", [('{"queue": 1}', '{"queue": 2}')] * 120)

    left = page.locator(".notice", has_text="Left service on")
    expect(left).to_contain_text("differ at the JSON path 'queue'")
    expect(page.locator(".pill.good", has_text="serving")).to_have_count(0)
    jump, budget = page.locator(".dot.recent"), page.locator(".dot.caption").first
    expect(jump).to_be_in_viewport()
    assert jump.bounding_box()["y"] < budget.bounding_box()["y"]
    wrong = site.history("drifting")[-1]["evidence"]
    tip = page.locator(".dot.bound").first.get_attribute("title")
    shown = float(re.match(r"Attempt 1: ([\d.]+)%", tip)[1])
    assert abs(shown - 100 * wrong["wrong"] / wrong["judged"]) < 1
    for chart in ("The hit rate, hour by hour", "Calls served, hour by hour"):
        expect(page.get_by_role("img", name=chart)).to_be_attached()


def test_the_overview_is_green_only_where_answers_are_served_and_counts_as_its_table(site, page):
    site.promoted("blocked")
    actions.demote(site.engine, "blocked", "someone", tenant="acme")
    site.hits("wrong", [('{"a": 1}', '{"a": 2}')] * 30 + [("yes", "yes")] * 30)
    site.hits("lately-wrong", [('{"a": 1}', '{"a": 2}')] * 3 + [("yes", "yes")] * 17)
    site.visit(page)
    expect(row_of(page, "blocked").locator(".pill")).to_have_text(["serves nobody", "1 blocked"])
    sees(page, "The controller is not running")

    cells = row_of(page, "wrong").get_by_role("cell")
    expect(cells.nth(3)).to_contain_text("50%, at most")
    expect(cells.last).not_to_contain_text("%")
    expect(row_of(page, "lately-wrong")).to_contain_text("over budget")
    over = page.locator("td .pill", has_text="over budget").count()
    expect(page.locator(".tiles")).to_contain_text(f", {over} over budget.")


def test_the_slider_counts_exact_repeats_and_their_noise(site, page):
    site.hits("stock", [('{"left": 1}', '{"left": 0}')] * 23 + [("yes", "yes")] * 77)
    curves = '{"examples": 100, "sensitivity": 1, "learned": [[0.9, 60, 1]], "plain": []}'
    site.sql(f"UPDATE routes SET curves = '{curves}' WHERE name = 'stock'")
    site.visit(page, "route", route="stock")
    settled(page)
    page.get_by_role("slider").press("ArrowRight")
    sees(page, "With a budget of 15%")
    cells = page.locator(".forecast td")
    expect(cells).to_have_text(["Learned gate", "80%", "23%", re.compile(" to "), "no"])


def test_the_address_decides_the_route_and_back_returns_to_the_last(site, page):
    for route in ("one", "two"):
        site.hits(route, [("yes", "yes")])
    title = page.get_by_role("heading", level=1)
    site.visit(page, "route", route="missing")
    sees(page, "There is no route named 'missing'")
    settled(page)
    expect(button(page, "Promote")).to_have_count(0)
    for route in ("one", "two"):
        page.get_by_role("combobox", name="Route").fill(route)
        page.get_by_role("option", name=route, exact=True).click()
        expect(title).to_have_text(route)
        settled(page)
    page.go_back()
    expect(title).to_have_text("one")
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator("[data-case]")).to_contain_text("one")
    sees(page, "Signed in as on-call")


def test_savings_are_those_of_really_served_hits_less_a_paid_judge(site, page):
    site.promoted("paid", prompt="priced", cost_usd=2)
    [(prompt,)] = site.sql("SELECT prompt FROM texts WHERE route = 'paid' LIMIT 1")
    asked = len(site.judge.asked)
    site.hits("paid", [("Yes, we can.", "Yes, that works.")] * 3, cost_usd=2)
    judge_usd = (len(site.judge.asked) - asked) * INPUT_TOKENS / 1000
    with serve(site.command) as service:
        calls = [record(prompt[1:].decode(), route="paid", at=datetime.now(UTC)) for _ in range(40)]
        served = sum(service.send(call)["hit"] for call in calls)
    assert served and judge_usd

    site.visit(page, "worth", route="paid")
    saved = f"Really saved so far: {money(2 * served - judge_usd)}, from {served} served hits"
    sees(page, f"{saved}, after {money(judge_usd)} spent on measuring.")
    expect(page.locator(".notice").first).to_contain_text("It would cut the model's bill by")
    expect(page.locator(".notice").first).not_to_contain_text("too little")
    site.visit(page)
    expect(row_of(page, "paid")).to_contain_text(
        f"{share(site.status('paid').served_share)} served"
    )


def test_a_missing_price_names_its_model_and_the_file_and_the_exam_is_shown(site, page):
    site.hits("unpriced", [("Yes, we can.", "Yes, that works.")], request={"model": "gpt-9"})
    site.visit(page, "worth", route="unpriced")
    hint = page.locator(".notice", has_text="No price for gpt-9.")
    expect(hint).to_contain_text(re.compile(r'hitproof\.toml:\s+\[costs.models\]\s+"gpt-9" = '))
    page.get_by_role("link", name="Route", exact=True).click()
    exam = page.locator(".card", has_text="The judge's exam")
    expect(exam).to_contain_text("unfinished")
    expect(exam).to_contain_text("another question's answer")
