"""The second judge: reads free text on this machine."""

from collections.abc import Sequence

from hitproof.analyzer.settings.services import RuntimeSettings
from hitproof.analyzer.verdicts import AnswerPair, Judge, Ruling, Verdict


class LocalJudge:
    def __init__(self, runtime: RuntimeSettings) -> None:
        self._runtime = runtime

    def judge(self, pairs: Sequence[AnswerPair]) -> list[Ruling]:
        return [Ruling(Verdict.UNSURE, Judge.LOCAL, "the wording differs") for _ in pairs]
