"""Question a suspect model, and decide."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log10

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.errors import InputRejectedError, QueryError, UsageError
from ownmark.media.classifier import DEFAULT_BATCH_SIZE, Classifier
from ownmark.media.images import Pixels
from ownmark.schemes.trigger import reading as reader
from ownmark.schemes.trigger import stamp
from ownmark.schemes.trigger.patterns import Header
from ownmark.significance import DEFAULT_ALPHA, Log10, Rule, running_bound, vote_bound
from ownmark.verifiers.findings import Finding, Match, Verdict
from ownmark.verifiers.targets import Target

_CARRIERS = 32
_PLOT_STEP = 4
_PROMISING = -2

Scans = Callable[[Header], Pixels | None]
"""Real images to stamp, if the user gave any."""


@dataclass(frozen=True)
class Examination:
    finding: Finding
    preprocessing: str | None = None
    classes: int = 0
    copies: int = 0
    curve: Sequence[tuple[int, float, float]] = ()  # queries; log10 p of the best copy, of the rest
    transcripts: Mapping[str, bytes] = field(default_factory=dict)  # of each match, by its copy


@dataclass
class _Trial:
    """One reading of the suspect, scored against each copy of one target."""

    target: Target
    reading: reader.Reading
    sequential: bool
    bounds: Log10 = field(init=False)  # per copy, before correction

    def __post_init__(self) -> None:
        self.bounds = np.zeros(len(self.target.draws))

    @property
    def asked(self) -> int:
        return len(self.reading.votes)

    @property
    def promising(self) -> bool:
        return bool(self.bounds.min() + log10(len(self.bounds)) < _PROMISING)

    def advance(self) -> None:
        if self.sequential:
            self.reading.advance()
            self.bounds = self.history()[:, -1]
        else:
            self.reading.advance(len(self.target.labels[0]) if self.asked else reader.PATIENCE)
            if self.reading.finished and not self.reading.constant:
                self.bounds = self.history([self.asked])[:, -1]

    def hits(self) -> NDArray[np.int64]:
        """(orders, copies, votes so far), accumulated."""
        return reader.agreement(self.reading, self.target.labels).cumsum(-1)

    def history(self, counts: Sequence[int] | None = None) -> Log10:
        """(copies, counts): the bound as it stood after each count of votes."""
        hits, classes = self.hits(), len(self.target.patterns.header.classes)
        counts = counts or range(1, self.asked + 1)
        if self.sequential:
            bounds = running_bound(hits, np.arange(1, self.asked + 1), classes).min(0)
            return np.minimum.accumulate(bounds, -1)[:, np.array(counts) - 1]
        return np.stack([vote_bound(hits[..., n - 1], n, classes).min(0) for n in counts], -1)


def examine(
    suspect: Classifier,
    targets: Sequence[Target],
    *,
    alpha: float = DEFAULT_ALPHA,
    batch_size: int = DEFAULT_BATCH_SIZE,
    early_stop: bool = True,
    named: bool = False,
    wm: bool = False,
    scans: Scans | None = None,
) -> Examination:
    """Test a suspect against every copy of these targets. `named` says the user chose them."""
    blank = Finding(suspect.name, Verdict.NO_MATCH, alpha)
    trials, untested = _plan(suspect, targets, batch_size, suspect.remote and early_stop)
    if not trials:
        return Examination(blank.doubted(untested[0]) if named else replace(blank, notes=untested))

    # Every candidate is counted before any is scored, so no later choice can flatter the bound.
    counts = (len(t.target.draws) * reader.orders(t.target.patterns.header) for t in trials)
    rule = Rule(alpha, sum(counts))
    doubt = None
    try:
        _question(trials, rule)
    except (QueryError, InputRejectedError) as error:
        doubt = f"Queries failed before the test was complete. {error}"

    best = min(trials, key=lambda trial: (trial.bounds.min(), -trial.asked))
    finding = _judge(replace(blank, notes=untested), best, trials, rule, doubt)
    classes = len(best.target.patterns.header.classes)
    stamp_taught = any(issue.scheme == "wm-class" for issue in best.target.issues)
    if doubt is None and (wm or (stamp_taught and best.reading.fit.outputs != classes)):
        matched = finding.verdict is Verdict.MATCH
        stamped = best if matched else next(t for t in trials if t.target is best.target)
        finding = _with_wm_rate(finding, stamped, scans)
    return Examination(
        finding,
        str(best.reading.spec),
        classes,
        sum({id(trial.target): len(trial.target.draws) for trial in trials}.values()),
        _curve(best, rule),
        {match.copy: _transcript(trials, match.copy) for match in finding.matches},
    )


def replay(transcript: bytes, target: Target) -> tuple[float, int]:
    """The bound that recorded answers give the target's first copy, and the orders tried."""
    recorded, patterns = json.loads(transcript), target.patterns
    rounds = iter(recorded["answers"])
    fit = reader.Fit(patterns.header.spec, 0, len(patterns.images))
    suspect = Classifier("The transcript", lambda _: next(rounds))
    reading = reader.Reading(suspect, patterns, fit.spec, fit)
    for answers in recorded["answers"]:
        reading.advance(len(answers))
    stopped = recorded["sequential"] or len(reading.votes) < len(patterns.images)
    trial = _Trial(target, reading, stopped)
    return float(trial.history([trial.asked])[0, 0]), reader.orders(patterns.header)


def _transcript(trials: list[_Trial], copy: str) -> bytes:
    _, trial = min(
        (
            (bound, number)
            for number, each in enumerate(trials)
            for draw, bound in zip(each.target.draws, each.bounds, strict=True)
            if draw.copy_id == copy
        )
    )
    reading = trials[trial].reading
    answers = [each.tolist() for each in reading.answers]
    stated = {"input": str(reading.spec), "sequential": trials[trial].sequential}
    return json.dumps(stated | {"answers": answers}).encode()


def _plan(
    suspect: Classifier, targets: Sequence[Target], batch_size: int, sequential: bool
) -> tuple[list[_Trial], tuple[str, ...]]:
    """The trials to run, and why any target gets none. No pattern is sent yet."""
    trials, untested, rejections = [], [], []
    for target in targets:
        header = target.patterns.header
        try:
            fit = reader.find_fit(suspect, header, batch_size)
        except InputRejectedError as error:
            rejections.append(error)
            untested.append(f"Not tested against {target.name}, whose images it does not take.")
            continue
        if fit.suits(header):
            found = reader.readings(suspect, target.patterns, fit)
            trials += [_Trial(target, reading, sequential) for reading in found]
        else:
            untested.append(
                f"Not tested against {target.name}, which has {len(header.classes)} classes: "
                f"the suspect has {fit.outputs} outputs."
            )
    if rejections and len(rejections) == len(targets):
        raise rejections[0]
    names = sorted({trial.target.name for trial in trials})
    if suspect.remote and len(names) > 1:
        raise UsageError(
            f"{suspect.name} could be any of {', '.join(names)}, and queries disclose a model's "
            "patterns. Choose one with --name."
        )
    return trials, tuple(dict.fromkeys(untested))


def _question(trials: list[_Trial], rule: Rule) -> None:
    def accuses(trial: _Trial) -> bool:
        return rule.accuses(rule.corrected(trial.bounds).min())

    if trials[0].sequential:
        # Each trial's bound holds at any stop, so they may take turns in any order.
        rounds = sum(len(trial.target.labels[0]) // reader.ROUND + 1 for trial in trials)
        for _ in progress.track(range(rounds), "Querying"):
            waiting = [trial for trial in trials if not trial.reading.finished]
            if not waiting or any(map(accuses, trials)):
                return
            min(waiting, key=lambda trial: (not trial.promising, trial.asked)).advance()
        return
    for trial in progress.track(trials, "Querying"):
        if not any(accuses(other) for other in trials if other.target is trial.target):
            while not trial.reading.finished:
                trial.advance()


def _judge(
    finding: Finding, best: _Trial, trials: list[_Trial], rule: Rule, doubt: str | None
) -> Finding:
    issued = {issue.copy_id: issue for trial in trials for issue in trial.target.issues}
    accused = [
        (float(bound), draw.copy_id)
        for trial in trials
        for draw, bound in zip(trial.target.draws, rule.corrected(trial.bounds), strict=True)
        if rule.accuses(bound)
    ]
    matches: dict[str, Match] = {}
    for log10_p, copy in sorted(accused):
        if issue := issued.get(copy):
            matches.setdefault(copy, Match(issue.recipient, copy, log10_p, issue.origin))

    hits = best.hits()[:, :, -1:]
    finding = replace(
        finding,
        name=best.target.name,
        scheme="trigger",
        log10_p=float(rule.corrected(best.bounds).min()),
        scores={
            "hits": int(
                (hits[:, best.bounds.argmin()] if best.bounds.any() else hits).max(initial=0)
            ),
            "queries": best.asked,
            "total_queries": sum(trial.asked for trial in trials),
            "candidates": rule.candidates,
        },
    )
    if matches:
        first = issued[next(iter(matches))]
        finding = replace(
            finding,
            verdict=Verdict.MATCH,
            name=first.name,
            scheme=first.scheme,
            matches=tuple(matches.values()),
        )
        if best.sequential and not best.reading.finished:
            return finding.noted("Queries stopped at this match: other recipients may be present.")
        return finding
    if accused:
        doubt = f"It answers as copy {accused[0][1]} would, but that copy was never issued."
    if any(trial.reading.failures for trial in trials):
        doubt = doubt or "Some answers were not numbers (NaN). It may need other preprocessing."
    if any(trial.reading.strange_names for trial in trials):
        doubt = doubt or f"Its answers are not the class names or numbers of {best.target.name}."
    if doubt:
        return finding.doubted(doubt)
    if all(trial.reading.constant for trial in trials):
        return finding.noted("It gave one answer to all patterns, under every preprocessing.")
    return finding


def _with_wm_rate(finding: Finding, trial: _Trial, scans: Scans | None) -> Finding:
    patterns = trial.target.patterns
    images = scans(patterns.header) if scans else None
    if images is None:
        images = stamp.carriers(patterns, _CARRIERS, seed=0)
    try:
        rate = trial.reading.wm_rate(images)
    except (QueryError, InputRejectedError) as error:
        return finding.noted(f"The 'WM' class was not tested. {error}")
    return replace(finding, scores={**finding.scores, "wm_rate": rate})


def _curve(trial: _Trial, rule: Rule) -> list[tuple[int, float, float]]:
    if not trial.asked:
        return []
    counts = [*range(_PLOT_STEP, trial.asked, _PLOT_STEP), trial.asked]
    history = rule.corrected(trial.history(counts))
    best = history[:, -1].argmin()
    rest = np.delete(history, best, 0).min(0, initial=0)
    return [(0, 0.0, 0.0), *zip(counts, history[best].tolist(), rest.tolist(), strict=True)]
