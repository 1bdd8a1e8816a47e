"""Tables: what a copy of a forest or of boosted trees costs, and 200 licensees told apart."""

from statistics import mean

from harness import KEYS, clock, describe_machine, fresh_vault, named, report
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split

TABLES = {
    "1,200 rows of digits": load_digits(return_X_y=True),
    "12,000 synthetic rows": make_classification(18_000, 30, n_informative=12, random_state=7),
}
MODELS = {"forest": RandomForestClassifier(50), "boosted trees": HistGradientBoostingClassifier()}


def costs(title, model, inputs, labels):
    """Accuracy is on rows that neither the source nor the copy has seen."""
    seen, unseen, known, unknown = train_test_split(inputs, labels, test_size=1 / 3, random_state=7)
    with clock() as fitting:
        source = clone(model).set_params(random_state=0).fit(seen, known)
    vault = fresh_vault(title)
    how = {"data": (seen, known), "out": vault.path / "{to}.joblib"}
    # Quick copies of one call appear together, so the first has a call of its own.
    with clock() as first:
        copies = vault.mark(source, "r0", **how)
    with clock() as rest:
        copies += vault.mark(source, [f"r{n}" for n in range(1, KEYS)], **how)
    before = source.score(unseen, unknown)
    drops = [100 * (before - each.model.score(unseen, unknown)) for each in copies]
    report(
        title,
        fit=fitting(),
        first=first() / fitting(),
        further=rest() / (KEYS - 1) / fitting(),
        mean_drop=mean(drops),
        most_drop=max(drops),
    )


def licensees():
    """Two classes, where an answer says least. Each is served as labels, and asked in turn."""
    inputs, labels = load_digits(return_X_y=True)
    source = RandomForestClassifier(15, random_state=0).fit(inputs, labels % 2)
    vault, to = fresh_vault("licensees"), [f"r{n}" for n in range(200)]
    with clock() as elapsed:
        copies = vault.mark(source, to, data=(inputs, labels % 2), out=vault.path / "{to}.joblib")
    copies = copies[::10]  # Each suspect is asked the patterns of all 200.
    findings = [vault.verify(copy.model.predict) for copy in copies]
    report(
        "200 licensees",
        seconds=elapsed(),
        verified=len(copies),
        named_alone=sum(named(f) == [c.recipient] for f, c in zip(findings, copies, strict=True)),
        queries=max(each.scores["total_queries"] for each in findings),
        log10_p=max(each.log10_p for each in findings),
    )


describe_machine()
for table, data in TABLES.items():
    for kind, estimator in MODELS.items():
        costs(f"{kind}, {table}", estimator, *data)
licensees()
