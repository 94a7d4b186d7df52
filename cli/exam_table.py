"""Prints the result of an LLM judge's exam, for `status` and `verify --exam`."""

from typing import Any

from hitproof.cli.output import percent, print_table, say


def print_exam(report: dict[str, Any]) -> None:
    """`report` is what `Exam.report` gives."""
    from hitproof.core.exams import PASS_MARK, DecoyKind

    kinds = {DecoyKind(each["kind"]).phrase: each for each in report["kinds"] if each["decoys"]}
    if not kinds:
        return
    rows = [
        (name, percent(it["share"]), it["decoys"], it["caught"], percent(it["lower_bound"]))
        for name, it in kinds.items()
    ]
    print_table(["Decoy", "Possible in", "Asked", "Caught", "At least"], rows)
    if report["sensitivity"]:
        say(f"The LLM passed its exam, with a sensitivity of {percent(report['sensitivity'])}.")
    elif overlooked := [phrase for phrase, each in kinds.items() if each["failed"]]:
        say(f"The LLM failed its exam: it overlooks {', and '.join(overlooked)}.")
    else:
        say(f"The LLM has not passed its exam: that takes a sensitivity of {percent(PASS_MARK)}.")
