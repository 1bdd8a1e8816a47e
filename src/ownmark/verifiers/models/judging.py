"""Turn the trials of a suspect model into a finding."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from ownmark.errors import InputRejectedError, QueryError
from ownmark.media.classifier import UnreadableAnswerError
from ownmark.media.inputs import InputSpec
from ownmark.schemes.trigger import stamp
from ownmark.significance import Rule, nc
from ownmark.verifiers.findings import Finding, Match, Verdict
from ownmark.verifiers.models.doubts import doubt_about
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.trials import SoftTrial, Trial, VoteTrial

_CARRIERS, _STAMPED = 32, 300
_PLOT_STEP = 4


def accusations(trials: list[Trial], rule: Rule) -> dict[str, tuple[float, Trial]]:
    """Each copy that is named, by the first layer that names it, and the strongest first."""
    found = [
        (isinstance(trial, SoftTrial), float(bound), draw.copy_id, number)
        for number, trial in enumerate(trials)
        for draw, bound in zip(trial.target.draws, rule.corrected(trial.bounds), strict=True)
        if rule.accuses(bound)
    ]
    accused: dict[str, tuple[float, Trial]] = {}
    for _, bound, copy, number in sorted(found):
        accused.setdefault(copy, (bound, trials[number]))
    return dict(sorted(accused.items(), key=lambda item: item[1][0]))


def distance(trial: Trial) -> tuple[float, int]:
    """Least for the trial that comes closest to naming a copy, and then for the longest."""
    return float(trial.bounds.min()), -getattr(trial, "asked", 0)


def judge(
    finding: Finding,
    best: Trial,
    trials: list[Trial],
    accused: Mapping[str, tuple[float, Trial]],
    rule: Rule,
) -> Finding:
    issued = {issue.copy_id: issue for trial in trials for issue in trial.target.issues}
    matches = tuple(
        Match.of(issued[copy], log10_p, scores=_own_scores(trial, copy))
        for copy, (log10_p, trial) in accused.items()
        if copy in issued
    )
    finding = replace(
        finding,
        name=best.target.name,
        scheme="trigger",
        layer=best.layer if matches else None,
        log10_p=float(rule.corrected(best.bounds).min()),
        scores=_scores(best, trials) | {"candidates": rule.candidates},
    )
    if matches:
        first = issued[matches[0].copy]
        finding = replace(
            finding, verdict=Verdict.MATCH, name=first.name, scheme=first.scheme, matches=matches
        )
        if isinstance(best, VoteTrial) and best.sequential and not best.reading.finished:
            stopped = "Queries stopped at this match: other recipients may be present."
            finding = finding.noted(stopped)
        own = matches[0].scores
        if (refused := own.get("queries", 0) - own.get("votes", 0)) > own.get("queries", 0) / 10:
            finding = finding.noted(f"{refused} of its answers chose no class, and do not count.")
        return finding
    if accused:
        copy = next(iter(accused))
        return finding.doubted(f"It answers as copy {copy} would, but that copy was never issued.")
    return finding


def cleared(finding: Finding, votes: list[VoteTrial], rule: Rule, doubt: str | None) -> Finding:
    """Keep a finding of no match only if a true copy would have been named."""
    for _, own in groupby(votes, lambda each: id(each.target)):
        doubt = doubt or doubt_about(list(own), rule)
    if doubt:
        return finding.doubted(doubt)
    if votes and all(trial.reading.constant for trial in votes):
        return finding.noted("It gave one answer to all patterns, under every preprocessing.")
    return finding


def _own_scores(trial: Trial, copy: str) -> dict[str, float]:
    """Return what the layer that names a copy measured of that copy alone."""
    row = [each.copy_id for each in trial.target.draws].index(copy)
    if isinstance(trial, SoftTrial):
        return {f"{trial.layer}_nc": round(nc(trial.signs[row], trial.scores), 4)}
    (hits, votes), classes = trial.tally(row), len(trial.target.header.classes)
    return {"hits": hits, "votes": votes, "queries": trial.asked, "classes": classes}


def _scores(best: Trial, trials: list[Trial]) -> dict[str, float]:
    found: dict[str, float] = {}
    votes = [each for each in trials if isinstance(each, VoteTrial)]
    if own := [each for each in votes if each.target is best.target]:
        closest = min(own, key=distance)
        found = {"hits": closest.tally()[0], "queries": closest.asked}
        found["total_queries"] = sum(each.asked for each in votes)
    for each in trials:
        if isinstance(each, SoftTrial) and each.target is best.target:
            found[f"{each.layer}_nc"] = round(nc(each.signs[each.bounds.argmin()], each.scores), 4)
    return found


def noting_distillation(finding: Finding, trials: list[Trial], asked: Questions) -> Finding:
    if any(each.layer == "scores" for each in trials):
        return finding
    if asked.images is None:
        return finding.noted("To test whether it was distilled from a copy, add --data.")
    return finding.noted(
        "It was not tested for distillation. That needs its scores, on the images that the "
        "model was marked with."
    )


def with_wm_rate(finding: Finding, trial: VoteTrial, asked: Questions) -> Finding:
    header = trial.target.header
    taught = any(issue.scheme == "wm-class" for issue in trial.target.issues)
    wanted = asked.wm or (taught and trial.reading.fit.outputs != len(header.classes))
    if not (wanted and isinstance(header.spec, InputSpec)):
        return finding
    if asked.images:
        images = asked.images(header.spec, True, _STAMPED)
    else:
        images = stamp.carriers(header, _CARRIERS, np.random.default_rng(0))
    try:
        rate = trial.reading.wm_rate(images)
    except (QueryError, InputRejectedError, UnreadableAnswerError) as error:
        return finding.noted(f"The 'WM' class was not tested. {error}")
    return replace(finding, scores={**finding.scores, "wm_rate": rate})


def curve(trial: VoteTrial, rule: Rule) -> list[tuple[int, float, float]]:
    if not trial.asked:
        return []
    counts = [*range(_PLOT_STEP, trial.asked, _PLOT_STEP), trial.asked]
    history = rule.corrected(trial.history(counts))
    best = history[:, -1].argmin()
    rest = np.delete(history, best, 0).min(0, initial=0)
    return [(0, 0.0, 0.0), *zip(counts, history[best].tolist(), rest.tolist(), strict=True)]
