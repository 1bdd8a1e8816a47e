"""What to tell an owner whose ledger is not whole. A message ends with any command to run."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from mlflow.entities import RunInfo, ViewType

from ownmark.errors import LedgerError
from ownmark.registry.folders import INDEX_FILE, MEMORY_FILE
from ownmark.registry.other_keys import ENTRY_TAG, has_entry
from ownmark.registry.store import Store

_MOST_RUNS = 20  # that one command restores


def absent_ledger(store: Store, name: str, former_store: str, heads: Sequence[str]) -> LedgerError:
    """The vault remembers a ledger, and the store has no experiment of its name."""
    if renamed := _renamed_ledger(store, name, heads):
        return renamed
    if former_store == store.label:
        return LedgerError(
            f"{store.label} no longer holds this vault's ledger. Restore the store from its backup."
        )
    return LedgerError(
        f"This vault's ledger is at {former_store}, and {store.label} does not hold it. Set "
        "MLFLOW_TRACKING_URI to the store that does, or restore the store from its backup."
    )


def missing_entries(
    store: Store, home: Path, name: str, missing: Sequence[str], needed: Iterable[str]
) -> LedgerError:
    """`needed` are the entries that those which remain name as their parents."""
    fault = f"The ledger at {store.label} has records missing: {len(missing)} of its entries."
    experiment = store.experiment_id(name)
    deleted = _runs_of(store, [experiment], missing[:_MOST_RUNS], ViewType.DELETED_ONLY)
    if restore := [store.command("runs", "restore", "--run-id", run.run_id) for run in deleted]:
        return LedgerError(
            f"{fault} Their runs were deleted. Bring them back with: {' && '.join(restore)}"
        )
    if renamed := _renamed_ledger(store, name, missing):
        return renamed
    if not set(missing).isdisjoint(needed):
        return LedgerError(
            f"{fault} Later entries depend on them. Restore the store from a backup that has them."
        )
    forget = shlex.join(["rm", "-f", str(home / MEMORY_FILE), str(home / INDEX_FILE)])
    return LedgerError(
        f"{fault} They are its newest, as when the store is restored from an older backup. "
        "Restore a newer one. If there is none, the copies in those entries cannot be traced "
        f"until they are marked again. To accept that, go on with: {forget}"
    )


def unsound_entry(store: Store, run: RunInfo, fault: str, *, ours: bool) -> LedgerError:
    """An entry that the vault never saw may be a stranger's, or newer than the restored files."""
    advice = f"{fault} Restore the files of run {run.run_id} from a backup."
    if not ours:
        delete = store.command("runs", "delete", "--run-id", run.run_id)
        advice += (
            " If someone else added that run, or no backup has it, no copy in it can be traced. "
            f"Go on without it with: {delete}"
        )
    return LedgerError(advice)


def _renamed_ledger(store: Store, name: str, digests: Sequence[str]) -> LedgerError | None:
    """The advice if these entries are in an experiment of another name, deleted or not."""
    others = {each.experiment_id: each for each in store.experiments() if each.name != name}
    runs = _runs_of(store, list(others), digests[:1], ViewType.ALL) if others else []
    if not runs:
        return None
    ledger, commands = others[runs[0].experiment_id], []
    fault = f"The ledger's experiment at {store.label} was renamed to {ledger.name!r}"
    if ledger.lifecycle_stage != "active":
        fault += " and deleted"
        commands.append(["restore", "--experiment-id", ledger.experiment_id])
    if namesake := store.find_experiment(name):
        fault += ", and another experiment has taken its name"
        if has_entry(store, namesake):  # renaming that one would hide the copies in it
            return LedgerError(
                f"{fault}. Both hold entries, and MLflow cannot join them. Restore the store from "
                "a backup made before the renaming, and mark the later copies again."
            )
        aside = f"not-{name}-{namesake.experiment_id}"
        commands.append(["rename", "--experiment-id", namesake.experiment_id, "--new-name", aside])
    commands.append(["rename", "--experiment-id", ledger.experiment_id, "--new-name", name])
    mend = " && ".join(store.command("experiments", *each) for each in commands)
    return LedgerError(f"{fault}. Name it back with: {mend}")


def _runs_of(
    store: Store, experiments: list[str], digests: Sequence[str], view: int
) -> list[RunInfo]:
    with store.errors():
        return [
            run.info
            for digest in digests
            for run in store.client.search_runs(
                experiments, f"tags.`{ENTRY_TAG}` = '{digest}'", view, 1
            )
        ]
