"""`ownmark --help` beside a bare Typer program."""

import sys

from harness import describe_machine, race, report

BARE = "import typer\ndef main(name: str): ...\ntyper.run(main)"

if __name__ == "__main__":
    describe_machine()
    commands = {"ownmark": ["ownmark", "--help"], "typer": [sys.executable, "-c", BARE, "--help"]}
    seconds = race(commands, 20)
    report("--help", **seconds, ratio=seconds["ownmark"] / seconds["typer"])
