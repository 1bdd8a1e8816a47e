"""The verbs that run beside a registry."""

from typing import Annotated

from typer import Argument, Exit, Option

from ownmark.platform.cli.options import Json


def gate(
    model: Annotated[str, Argument(help="A version, such as models:/cxr/1 or models:/cxr@best.")],
    as_json: Json = False,
) -> None:
    """Apply the registry's policy now: may this version be promoted?"""
    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        decision = open_vault().gate(model)
        terminal.result(
            decision.to_dict(), f"{decision.model}: {decision.state}\n  {decision.reason}"
        )
    raise Exit({"pass": 0, "refused": 1, "unproven": 3}[decision.state])


def worker() -> None:
    """Check and mark uploads as serve does, with no server."""
    from ownmark.platform.cli.terminal import reporting

    with reporting(False):
        from ownmark.platform.children import follow_parent
        from ownmark.platform.home import Home
        from ownmark.platform.worker import Worker
        from ownmark.registry.policy import Policy

        follow_parent()
        home = Home(None, None, None)
        Policy.of(home.path)
        Worker(home).run()


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 5000,
    host: Annotated[str, Option(help="Off loopback, MLflow asks for a login.")] = "127.0.0.1",
    login: Annotated[bool, Option("--login", help="Ask for it on loopback too.")] = False,
) -> None:
    """Start MLflow with the gate, the worker, the HTTP API and the web page, on one port."""
    from ownmark.platform.cli.terminal import reporting

    with reporting(False) as terminal:
        from ownmark.platform.server.serving import serve

        serve(host, port, login, terminal.say)
