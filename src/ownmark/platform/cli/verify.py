from collections import Counter
from typing import Annotated

from typer import Argument, Exit, Option

from ownmark.platform.cli.options import (
    DOCUMENTS,
    ENDPOINTS,
    MODELS,
    Alpha,
    Csv,
    Factory,
    Jobs,
    Json,
    Password,
    Ray,
)


def _of_endpoints(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=text, rich_help_panel=ENDPOINTS)


def verify(
    suspects: Annotated[
        list[str],
        Argument(
            help="Images, PDFs or models: as files, folders, globs, zips, s3:// URLs, "
            "MLflow URIs or endpoints."
        ),
    ],
    name: Annotated[str | None, Option(help="Test only the copies of this asset.")] = None,
    scheme: Annotated[
        str | None, Option(help="Test only this scheme. wm-class adds wm_rate.")
    ] = None,
    alpha: Alpha = 1e-9,
    original: Annotated[
        str | None, Option(metavar="FILE", help="The unmarked image, to align and subtract.")
    ] = None,
    evidence: Annotated[
        str | None, Option(metavar="FILE", help="On a match, write a bundle for ownmark audit.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace that file, or the --csv.")] = False,
    data: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Your model's images, to test for distillation. A URL is sent them.",
            rich_help_panel=MODELS,
        ),
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Load formats that can run code.", rich_help_panel=MODELS)
    ] = False,
    sandbox: Annotated[
        bool, Option("--sandbox", help="Query them inside bubblewrap.", rich_help_panel=MODELS)
    ] = False,
    factory: Factory = None,
    batch_size: Annotated[
        int, Option(help="The most inputs in one query.", rich_help_panel=MODELS)
    ] = 32,
    early_stop: Annotated[
        bool, Option(help="Stop querying at the first match.", rich_help_panel=ENDPOINTS)
    ] = True,
    reserve: Annotated[
        bool,
        Option("--reserve", help="Ask the reserve patterns instead.", rich_help_panel=MODELS),
    ] = False,
    protocol: Annotated[str | None, _of_endpoints("NAME", "mlflow, v2 or tf-serving.")] = None,
    request: Annotated[
        str | None, _of_endpoints("JSON", 'The body, with "$batch", "$input" or "$base64" in it.')
    ] = None,
    upload: Annotated[
        str | None, _of_endpoints("FIELD", "Send PNGs in this form field, or - as the body.")
    ] = None,
    answer: Annotated[
        str | None, _of_endpoints("PATH", "Where the reply has them, as results.*.label.")
    ] = None,
    header: Annotated[
        list[str] | None, _of_endpoints("NAME=VARIABLE", "A header, from the environment.")
    ] = None,
    rate: Annotated[float | None, _of_endpoints("N", "The most requests a second.")] = None,
    max_queries: Annotated[
        int | None, _of_endpoints("N", "The most inputs to send. A rerun goes on from there.")
    ] = None,
    blind: Annotated[
        bool,
        Option("--blind", help="Read a whole page with no original.", rich_help_panel=DOCUMENTS),
    ] = False,
    password: Password = None,
    jobs: Jobs = None,
    ray: Ray = None,
    csv: Csv = None,
    exit_zero: Annotated[
        bool, Option("--exit-zero", help="Exit 0 on any finding, and 2 on an error.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find out whose copy a suspect derives from."""
    from ownmark.platform.cli.terminal import open_vault, reporting
    from ownmark.significance import DEFAULT_ALPHA
    from ownmark.verifiers.findings import Finding, Verdict, exit_status

    def failure(reason: str) -> dict[str, object]:
        shown = alpha if 0 < alpha < 1 else DEFAULT_ALPHA
        return Finding("", Verdict.ERROR, shown, reason=reason).to_dict()

    verdicts: Counter[Verdict] = Counter()
    run_id = None
    with reporting(as_json, failure) as terminal:
        vault = open_vault()
        if evidence:
            _check_evidence(evidence, suspects, blind, force)
        for finding in vault.verify_each(
            suspects,
            name=name,
            scheme=scheme,
            alpha=alpha,
            original=original,
            data=data,
            trust=trust,
            factory=factory,
            batch_size=batch_size,
            early_stop=early_stop and not evidence,
            sandbox=sandbox,
            reserve=reserve,
            protocol=protocol,
            request=request,
            upload=upload,
            answer=answer,
            header=header or (),
            rate=rate,
            max_queries=max_queries,
            blind=blind,
            password=password,
            jobs=jobs,
            ray=ray,
            csv=csv,
            force=force,
        ):
            verdicts[finding.verdict] += 1
            record, text, run_id = finding.to_dict(), finding.summary, finding.run_id or run_id
            if finding.verdict is Verdict.ERROR:
                terminal.fail(record, finding.headline)
                continue
            if evidence and finding.matches:
                saved = finding.save(evidence, force=force)
                record, text = record | {"evidence": vars(saved)}, f"{text}\n{saved.summary}"
            elif evidence:
                terminal.note(f"Nobody is named, so {evidence} was not written.")
            elif finding.verdict is Verdict.NO_MATCH and not (finding.report or finding.notes):
                text = text.partition("\n")[0]
            terminal.result(record, text)
        if (count := verdicts.total()) > 1:
            terminal.tally({verdict.value: number for verdict, number in verdicts.items()})
            terminal.note(
                f"{count} suspects: chance of any false match at most {count * alpha:.2g}"
            )
        if run_id:
            terminal.point_to(vault, run_id)
    status = exit_status(verdicts)
    raise Exit(0 if exit_zero and status != 2 else status)


def _check_evidence(evidence: str, suspects: list[str], blind: bool, force: bool) -> None:
    """Before any query is spent."""
    from os.path import expanduser

    from ownmark.errors import UsageError
    from ownmark.media.listing import Listing
    from ownmark.platform.marking.outputs import check_free

    if blind or len(Listing.of(suspects).items) > 1:
        raise UsageError("--evidence takes one suspect, and does not go with --blind.")
    check_free(expanduser(evidence), suspects[0][:200], force)  # noqa: PTH111 (it may be a URL)
