"""Mark the spare weights that a network carries but never runs, such as a moving average."""

from collections.abc import Collection
from dataclasses import replace

from ownmark.media.models.base import ALIKE, Network, cosine


class Spares:
    """Left as they are, they would be an unmarked network inside the copy."""

    def __init__(self, source: Network, run: Collection[str]) -> None:
        """`run` names the weights that the network uses."""
        matrices = {name: each for name, each in source.stored().items() if each.ndim > 1}
        self._source = source
        self._originals = {  # For each spare, the weights in use that it is most like.
            name: best[1]
            for name, spare in matrices.items()
            if name not in run
            for best in [max((cosine(spare, matrices[each]), each) for each in run)]
            if best[0] > ALIKE
        }

    def marked(self, copy: Network) -> Network:
        """Move each spare as marking moved its original."""
        if not self._originals:
            return copy
        before, after = self._source.stored(), copy.weights()
        copy.assign(
            {
                spare: before[spare] + after[name][: len(before[name])] - before[name]
                for spare, name in self._originals.items()
            }
        )
        note = f"Spare weights that it never runs, such as {min(self._originals)}, are marked too."
        return replace(copy, notes=(*copy.notes, note))
