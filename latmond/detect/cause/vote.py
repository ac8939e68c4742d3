"""Settles on one cause for an incident, so that it does not change with each probe."""

from collections import Counter, deque

from latmond.model.verdicts import Cause, Diagnosis

VOTES = 12
SPECIFIC = 1 / 3
LEAD = 2


def _kind(diagnosis: Diagnosis) -> tuple[Cause | None, bool]:
    """All expected work is one kind, whichever way it slows the canary."""
    return None if diagnosis.expected else diagnosis.cause, diagnosis.expected


def _is_specific(diagnosis: Diagnosis) -> bool:
    nameless = (Cause.UNKNOWN, Cause.CONTENTION, Cause.MEMORY_BANDWIDTH)
    return bool(diagnosis.culprit) or diagnosis.expected or diagnosis.cause not in nameless


class CauseVote:
    """The diagnosis of an incident: that of most of its recent slow probes.

    Calm probes have no vote, so it stands while the alarm clears, and between the bursts of a load.
    """

    def __init__(self) -> None:
        self.diagnosis: Diagnosis | None = None
        self.gone = False
        """The sensors showed that cause, and no longer do. What they never showed cannot be seen to go."""
        self._shown: set[tuple[Cause, str | None]] = set()
        self._votes: deque[Diagnosis] = deque(maxlen=VOTES)

    @property
    def excused(self) -> bool:
        """Expected work explains the slowdown, and its latest slow probe too."""
        return bool(self.diagnosis and self.diagnosis.expected and self._votes[-1].expected)

    @property
    def culprit_gone(self) -> bool:
        return bool(self.gone and self.diagnosis and self.diagnosis.culprit and not self.diagnosis.expected)

    def on_sample(self, *, shown: bool) -> None:
        assert self.diagnosis
        account = self.diagnosis.cause, self.diagnosis.culprit
        self._shown = {account} if shown else self._shown
        self.gone = not shown and account in self._shown

    def add(self, vote: Diagnosis) -> None:
        if self.gone and vote.expected:  # The owner's work has followed the fault, and is not part of it.
            self._votes.clear()
        self._votes.append(vote)
        votes = list(self._votes)
        # A new process is found only at the next scan, so the first votes can lack its name.
        specific = list(filter(_is_specific, votes))
        if _is_specific(vote) or len(specific) >= SPECIFIC * len(votes):
            votes = specific
        counts = Counter(map(_kind, reversed(votes)))
        winner, most = counts.most_common(1)[0]
        if self.diagnosis and counts[held := _kind(self.diagnosis)] > max(0, most - LEAD):
            winner = held
        winners = [each for each in reversed(votes) if _kind(each) == winner]
        usual = Counter((each.cause, each.culprit) for each in winners).most_common(1)[0][0]
        self.diagnosis = next(each for each in winners if (each.cause, each.culprit) == usual)
