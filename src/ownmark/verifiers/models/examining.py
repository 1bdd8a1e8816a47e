"""Question a suspect model, and decide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ownmark.errors import BudgetError, InputRejectedError, QueryError
from ownmark.media.classifier import Classifier, UnreadableAnswerError
from ownmark.significance import Rule
from ownmark.verifiers.findings import WHOLE, Finding, Tested, Verdict
from ownmark.verifiers.models import judging, questioning
from ownmark.verifiers.models.questioning import Questions
from ownmark.verifiers.models.targets import Target
from ownmark.verifiers.models.trials import Trial


@dataclass(frozen=True)
class Examination:
    finding: Finding
    preprocessing: str | None = None
    classes: int = 0
    copies: int = 0
    curve: Sequence[tuple[int, float, float]] = ()  # queries; log10 p of the best copy, of the rest
    transcripts: Mapping[str, bytes] = field(default_factory=dict)  # of each match, by its copy
    trials: Sequence[Trial] = ()
    rule: Rule | None = None
    charted: str | None = None  # the copy that the curve follows


def examine(suspect: Classifier, targets: Sequence[Target], asked: Questions) -> Examination:
    """Test a suspect against every copy of these targets."""
    found = _examine(suspect, targets, asked)
    return replace(found, finding=with_tested(found.finding, read=bool(found.trials)))


def with_tested(finding: Finding, read: bool) -> Finding:
    """Say what was done with a model, which has one part."""
    doubt = finding.reason if finding.verdict is Verdict.INCONCLUSIVE else None
    skipped = None if read or doubt else " ".join(finding.notes)
    schemes = ("trigger",) if read else ()
    return replace(finding, tested=(Tested(WHOLE, schemes, skipped, doubt),))


def _examine(suspect: Classifier, targets: Sequence[Target], asked: Questions) -> Examination:
    blank = Finding(suspect.name, Verdict.NO_MATCH, asked.alpha)
    if weights := suspect.weights:
        suspect = replace(suspect, weights=cache(lambda: list(weights())))
    try:
        plan = questioning.plan(suspect, targets, asked)
    except BudgetError as error:
        return Examination(blank.doubted(str(error)))
    votes, untested = plan.trials, plan.notes

    # Every candidate is counted before any is scored, so no later choice can flatter the bound.
    # Layers count whether or not they can be read. So does a source whose input it does not take.
    counted = [t for t in targets if not suspect.remote or any(v.target is t for v in votes)]
    counts = (questioning.candidates(t, sum(v.target is t for v in votes)) for t in counted)
    rule = Rule(asked.alpha, sum(counts))
    trials: list[Trial] = [*votes]
    lacking = [each.name for each in targets if asked.reserve and not each.layers.reserve]
    doubt = f"{lacking[0]} has no reserve, so it was not tested." if lacking else plan.doubt
    try:
        questioning.question(votes, rule, asked)
        for target in counted:
            trials += questioning.further(
                suspect, target, [v for v in votes if v.target is target], rule, asked
            )
    except (QueryError, InputRejectedError, UnreadableAnswerError) as error:
        doubt = f"Queries failed before the test was complete. {error}"

    accused = judging.accusations(trials, rule)
    # A model with too few outputs is read in case it names a copy, but it is of another task.
    whole = [each for each in votes if not each.reading.fit.has_too_few_outputs(each.target.header)]
    if asked.named and untested and not whole:
        doubt = doubt or untested[0]
    if not (votes or accused):
        if plan.rejection:
            raise plan.rejection
        return Examination(blank.doubted(doubt) if doubt else replace(blank, notes=untested))
    closest = min(trials, key=judging.distance)
    best = next(iter(accused.values()))[1] if accused else closest
    finding = judging.judge(replace(blank, notes=untested), best, trials, accused, rule)
    if finding.verdict is Verdict.NO_MATCH:
        finding = judging.cleared(finding, whole, rule, doubt)
    own = [each for each in votes if each.target is best.target]
    shown = min(own, key=judging.distance, default=None)
    if shown and doubt is None:
        finding = judging.with_wm_rate(finding, shown if finding.matches else own[0], asked)
    if finding.verdict is Verdict.NO_MATCH and shown and "scores" in best.target.header.parts:
        finding = judging.noting_distillation(finding, trials, asked)
    shown = shown if shown is best or not finding.matches else None
    return Examination(
        finding,
        str(shown.reading.spec) if shown else None,
        len(best.target.header.classes),
        sum({id(trial.target): len(trial.target.draws) for trial in trials}.values()),
        judging.curve(shown, rule) if shown else (),
        {match.copy: accused[match.copy][1].transcript() for match in finding.matches},
        trials,
        rule,
        shown.target.draws[shown.bounds.argmin()].copy_id if shown else None,
    )
