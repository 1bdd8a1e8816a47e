"""Which part of a location is a name, and which is a pattern."""

import glob
import re
from collections.abc import Callable

# Browsers and crawlers make names such as `scan [1].jpg` and `photo.jpg?w=800`, so only these show
# that a pattern is meant: a star, a `?` that starts no query, a range, or an escaped bracket.
_WILDCARD = re.compile(r"\*|\?(?![\w-]+=)|\[!?(\w-\w)+\]|\[\[\]")
_ONE_LETTER_CLASS = re.compile(r"\[(\w\])")


def split(location: str, is_folder: Callable[[str], bool]) -> tuple[str, str]:
    """The folder that it names, ending in a slash, and the pattern below it, if there is one.

    A folder that exists is taken by its name, whatever characters that holds.
    """
    *folders, _ = location.split("/")
    root = ""
    for folder in folders:
        if glob.has_magic(folder) and not is_folder(root + folder):
            break
        root += f"{folder}/"
    rest = location.removeprefix(root)
    return root, _ONE_LETTER_CLASS.sub(r"[[]\1", rest) if _WILDCARD.search(rest) else ""
