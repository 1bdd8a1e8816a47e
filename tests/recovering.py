"""Follow the advice that Ownmark prints, as its user would."""

import programs


def failures(vault):
    return {check.part: check.detail for check in vault.doctor() if check.state == "failed"}


def follow(advice, folder, **variables):
    """Paste the command that the advice ends with into a shell, in a new and empty folder."""
    _, found, command = str(advice).rpartition(" with: ")
    assert found, advice
    (elsewhere := folder / "elsewhere").mkdir()
    done = programs.run("sh", "-ec", command, cwd=elsewhere, **variables)
    assert done.returncode == 0, done.stderr
    elsewhere.rmdir()  # it fails if the command made a store of its own there
