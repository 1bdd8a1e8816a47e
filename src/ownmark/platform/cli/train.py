from typing import Annotated

from typer import Argument, Option

from ownmark.platform.cli.options import Json


def train(
    task: Annotated[str, Argument(help="What to train, such as cxr. It names the model.")],
    data: Annotated[str, Option(metavar="PATH", help="A folder of class folders, or its zip.")],
    out: Annotated[str | None, Option(metavar="models:/NAME", help="Default: TASK.")] = None,
    arch: Annotated[str, Option(help="resnet18 (pretrained) or paper (a small CNN).")] = "resnet18",
    epochs: Annotated[int | None, Option(help="Default: 6, or 30 for paper.")] = None,
    size: Annotated[int | None, Option(help="Input side. Default: 112, or 64 for paper.")] = None,
    lr: Annotated[float | None, Option(help="Default: 0.001, or 0.002 for paper.")] = None,
    seed: int = 0,
    weights: Annotated[
        str | None, Option(metavar="FILE", help="ResNet-18 safetensors, in place of the download.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train an image classifier and register it in MLflow."""
    from ownmark.platform.cli.terminal import open_vault, reporting

    with reporting(as_json) as terminal:
        vault = open_vault()
        trained = vault.train(
            task,
            data=data,
            out=out,
            arch=arch,
            epochs=epochs,
            size=size,
            lr=lr,
            seed=seed,
            weights=weights,
        )
        scores = ", ".join(f"{name} {value:.3f}" for name, value in trained.scores.items())
        classes = ", ".join(trained.classes)
        text = f"Registered {trained.output} ({arch}; {classes})\nHeld out: {scores}"
        terminal.result(trained.to_dict(), text)
        terminal.point_to(vault, trained.run_id)
