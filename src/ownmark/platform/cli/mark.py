from collections import Counter
from typing import Annotated

from typer import Argument, Exit, Option

from ownmark.platform.cli.options import (
    DOCUMENTS,
    MODELS,
    Csv,
    Factory,
    Jobs,
    Json,
    Password,
    Ray,
    Samples,
    Target,
)

_INPUT = "The model's input (found by trying it, unless stated)"
_FEW = 3  # results, which need no total


def mark(
    sources: Annotated[
        list[str],
        Argument(
            help="Photos, scenes, PDFs, texts or models: as files, folders, globs, zips, "
            "s3:// URLs or MLflow URIs."
        ),
    ],
    data: Samples = None,
    target: Target = None,
    to: Annotated[
        list[str] | None, Option(help="A recipient, or @FILE for a list. Default: public.")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="HEADING", help="Which column of that list, or its number.")
    ] = None,
    out: Annotated[
        str | None,
        Option(help="A file or s3:// URL. Default: marked/{to}/{file}, or models:/{name}-{to}."),
    ] = None,
    name: Annotated[
        str | None, Option(help="The asset's name. Default: the source's, or images.")
    ] = None,
    scheme: Annotated[
        str | None, Option(help="ring or rdwt for images; trigger or wm-class for models; font.")
    ] = None,
    message: Annotated[str | None, Option(help="Up to 20 bytes, for rdwt to carry.")] = None,
    max_drop: Annotated[
        float, Option(help="Points of accuracy that a mark may cost.", rich_help_panel=MODELS)
    ] = 2.0,
    lr: Annotated[
        float | None,
        Option(help="Step size, relative to each layer's output.", rich_help_panel=MODELS),
    ] = None,
    factory: Factory = None,
    force: Annotated[bool, Option("--force", help="Replace outputs that exist.")] = False,
    from_copy: Annotated[
        bool, Option("--from-copy", help="Mark a source that holds one of your copies.")
    ] = False,
    layout: Annotated[
        str | None, Option(help="nchw, nhwc, nhw, flat or table.", rich_help_panel=_INPUT)
    ] = None,
    size: Annotated[
        str | None, Option(help="SIDE or HEIGHTxWIDTH.", rich_help_panel=_INPUT)
    ] = None,
    channels: Annotated[int | None, Option(help="1 or 3.", rich_help_panel=_INPUT)] = None,
    scale: Annotated[
        str | None,
        Option(help="unit, byte, signed, imagenet, caffe or MEAN/STD.", rich_help_panel=_INPUT),
    ] = None,
    bands: Annotated[
        str | None, Option(metavar="1,2,4-6", help="Mark only these.", rich_help_panel="Scenes")
    ] = None,
    max_change: Annotated[
        float | None, Option(help="The most that any value may change.", rich_help_panel="Scenes")
    ] = None,
    tsa: Annotated[
        str | None,
        Option(
            metavar="URL", help="An RFC 3161 authority to date the claim. Default: OWNMARK_TSA."
        ),
    ] = None,
    password: Password = None,
    font: Annotated[
        str | None,
        Option(help="A font's file or name, to set a .txt in.", rich_help_panel=DOCUMENTS),
    ] = None,
    jobs: Jobs = None,
    ray: Ray = None,
    csv: Csv = None,
    as_json: Json = False,
) -> None:
    """Make a traceable copy for each recipient."""
    from ownmark.platform.cli.terminal import open_vault, reporting
    from ownmark.platform.copies import Failure

    outcomes: Counter[str] = Counter()
    source, run_id = ", ".join(sources), None
    with reporting(as_json, lambda reason: Failure(source, None, reason).to_dict()) as terminal:
        vault = open_vault()
        for result in vault.mark_each(
            sources,
            to or None,
            data=data,
            target=target,
            name=name,
            out=out,
            scheme=scheme,
            force=force,
            from_copy=from_copy,
            max_drop=max_drop,
            lr=lr,
            factory=factory,
            layout=layout,
            size=size,
            channels=channels,
            scale=scale,
            bands=bands,
            max_change=max_change,
            message=message,
            password=password,
            font=font,
            tsa=tsa,
            column=column,
            jobs=jobs,
            ray=ray,
            csv=csv,
        ):
            outcomes[result.outcome] += 1
            run_id = result.run_id or run_id
            if isinstance(result, Failure):
                terminal.fail(result.to_dict(), result.reason)
            else:
                terminal.result(result.to_dict(), result.summary)
        if outcomes.total() > _FEW:
            terminal.tally(outcomes)
        terminal.point_to(vault, run_id)
    raise Exit(2 if outcomes[Failure.outcome] else 0)
