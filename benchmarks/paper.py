"""The experiment of Gupta et al. (2021): their CNN with a 'WM' class, under five new keys."""

from harness import (
    KEYS,
    XRAYS,
    clock,
    describe_machine,
    fresh_vault,
    named,
    report,
    report_means,
)


def main():
    with clock() as elapsed:
        trained = fresh_vault("paper").train(data=XRAYS, arch="paper")
    report("the paper's CNN", **trained.scores, seconds=elapsed())
    qualities = []
    for number in range(KEYS):
        vault = fresh_vault(f"paper-key-{number}")
        out = vault.path / "copy.onnx"
        with clock() as elapsed:
            (copy,) = vault.mark(trained.model, "clinic", data=XRAYS, scheme="wm-class", out=out)
        qualities.append(copy.quality)
        report(f"key {number}", **copy.quality, seconds=elapsed(), named=named(vault.verify(out)))
    report_means(qualities)


if __name__ == "__main__":
    describe_machine()
    main()
