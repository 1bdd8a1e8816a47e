from typing import Annotated

from typer import Argument, Exit, Option

from ownmark.platform.cli.options import MODELS, Json, Password


def audit(
    bundle: Annotated[str, Argument(help="What verify --evidence wrote.")],
    owner: Annotated[
        str | None, Option(metavar="FINGERPRINT", help="The key that must have signed it.")
    ] = None,
    suspect: Annotated[
        str | None, Option(help="Test this file or URL in place of the bundle's suspect.")
    ] = None,
    alpha: Annotated[
        float, Option(help="The chance of a false match that you accept, whatever the owner's.")
    ] = 1e-9,
    roots: Annotated[
        str | None, Option(metavar="FILE", help="Timestamp authorities that you trust, in PEM.")
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Load --suspect with no sandbox.", rich_help_panel=MODELS)
    ] = False,
    data: Annotated[
        str | None,
        Option(metavar="PATH", help="The owner's images, for --suspect.", rich_help_panel=MODELS),
    ] = None,
    password: Password = None,
    as_json: Json = False,
) -> None:
    """Recompute a bundle's finding, with no vault and no MLflow."""
    from ownmark.platform.cli.terminal import reporting

    with reporting(as_json) as terminal:
        from ownmark.verifiers.evidence import auditing

        result = auditing.audit(
            bundle,
            owner=owner,
            suspect=suspect,
            alpha=alpha,
            roots=roots,
            trust=trust,
            password=password,
            data=data,
        )
        terminal.result(result.to_dict(), result.summary)
    raise Exit(result.exit_status)
