"""Pairs the kernel's weights with the reference's."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace

from kernelproof_sandbox.common.messages import Weight

Key = Callable[[Weight], Hashable | None]
_MAX_ORDERS = 6


@dataclass(frozen=True)
class Matching:
    pairs: dict[Weight, Weight]  # the reference's to the kernel's
    unmatched: list[Weight]
    spare: list[Weight] = field(default_factory=list)  # the kernel's, with no counterpart
    guessed: tuple[Weight, ...] = ()  # the reference's that were paired by size and order alone
    transposed: tuple[Weight, ...] = ()  # those that the kernel stores with two dimensions swapped

    @property
    def unequal(self) -> list[Weight]:
        """The reference's weights whose counterparts hold other values, despite the same seed."""
        return [ours for ours, theirs in self.pairs.items() if not _same_value(ours, theirs)]

    def without_doubtful_pairs(self) -> "Matching":
        """Undoes the pairs of equal constants whose names differ, such as two biases of zeros."""
        undone = {
            ours: theirs
            for ours, theirs in self.pairs.items()
            if ours.constant and _same_value(ours, theirs) and theirs.name not in (None, ours.name)
        }
        pairs = {ours: theirs for ours, theirs in self.pairs.items() if ours not in undone}
        return Matching(pairs, [*self.unmatched, *undone], [*self.spare, *undone.values()])

    @property
    def names(self) -> dict[str | None, str | None]:
        return {ours.name: theirs.name for ours, theirs in self.pairs.items()}


def match_weights(reference: list[Weight], kernel: list[Weight], by_value_only: bool) -> Matching:
    """Pairs by name, then by initial value, then by a shape that is unique on both sides."""
    keys: list[Key] = [
        lambda w: w.name and (w.name, w.fingerprint),
        lambda w: None if by_value_only or not w.final else w.name and (w.name, _shape(w)),
        lambda w: None if w.constant else w.fingerprint,
        lambda w: (w.kind, w.fingerprint, _shape(w), (w.name or "").split(".")[-1]),
        lambda w: (w.kind, w.fingerprint, _shape(w)),
        lambda w: None if by_value_only or not w.final or w.kind == "buffer" else _shape(w),
    ]
    ours = [weight for weight in reference if weight.final and weight.name]
    theirs = _drop_repeats(kernel)
    pairs: dict[Weight, Weight] = {}
    for key in keys:
        counterparts = _group_by(theirs, key)
        for shared, group in _group_by([w for w in ours if w not in pairs], key).items():
            if len(group) == 1 and len(counterparts.get(shared, [])) == 1:
                pairs[group[0]] = counterparts[shared][0]
        taken = {weight.name or weight.slot for weight in pairs.values()}
        theirs = [weight for weight in theirs if (weight.name or weight.slot) not in taken]
    # A spare weight with the same constant value may be the one that the kernel really reads.
    spare = {w.fingerprint for w in theirs if w.constant and w.final and w.kind == "parameter"}
    pairs = {weight: other for weight, other in pairs.items() if weight.fingerprint not in spare}
    return Matching(
        pairs,
        [weight for weight in ours if weight not in pairs],
        [weight for weight in theirs if weight.final and weight.name],
    )


def guess_matchings(known: Matching) -> Iterator[Matching]:
    """Yields ways to pair the parameters that `known` leaves over, the likeliest first.

    Authors mostly keep the order of the layers. Only a call of the kernel can confirm a guess.
    """
    yield from _guess_among_spare(known)
    # A kernel that starts a bias at zero has had it paired with whichever of ours does.
    if (doubting := known.without_doubtful_pairs()).pairs != known.pairs:
        taken = set(doubting.spare) - set(known.spare)
        for guess in _guess_among_spare(doubting):
            if used := taken & set(guess.pairs.values()):
                kept = {a: b for a, b in known.pairs.items() if b not in used}
                yield replace(
                    guess,
                    pairs=kept | guess.pairs,
                    unmatched=[weight for weight in guess.unmatched if weight not in kept],
                    spare=[weight for weight in guess.spare if weight not in kept.values()],
                )


def _guess_among_spare(known: Matching) -> Iterator[Matching]:
    parameters = [weight for weight in known.unmatched if weight.kind == "parameter"]
    drawn = [weight for weight in parameters if not weight.constant]
    spare_drawn = [weight for weight in known.spare if not weight.constant]
    spare_parameters = [weight for weight in known.spare if weight.kind == "parameter"]
    pools = [(drawn, spare_drawn), (parameters, spare_parameters), (drawn, known.spare)]
    other_orders = itertools.islice(itertools.permutations(spare_drawn), 1, _MAX_ORDERS)
    seen: list[dict[Weight, Weight]] = [{}]
    for ours, theirs in (*pools, *((drawn, list(order)) for order in other_orders)):
        # Equal constants give a call nothing to confirm their pairing by.
        pairs = {a: b for a, b in _pair_in_order(ours, theirs).items() if not _same_value(a, b)}
        if pairs in seen:
            continue
        seen.append(pairs)
        swapped = [a for a, b in pairs.items() if b.shape == (*a.shape[1::-1], *a.shape[2:])]
        oblong = [weight for weight in swapped if weight.shape != pairs[weight].shape]
        with_square = [weight for weight in swapped if len(weight.shape) == 2 or weight in oblong]
        for transposed in dict.fromkeys((tuple(oblong), tuple(with_square))):
            yield Matching(
                known.pairs | pairs,
                [weight for weight in known.unmatched if weight not in pairs],
                [weight for weight in known.spare if weight not in pairs.values()],
                tuple(pairs),
                transposed,
            )


def _pair_in_order(ours: list[Weight], theirs: list[Weight]) -> dict[Weight, Weight]:
    """Pairs the weights of each shape in order, and then those left over of each size."""
    pairs: dict[Weight, Weight] = {}
    keys: list[Key] = [_shape, lambda weight: math.prod(weight.shape)]
    for key in keys:
        counterparts = _group_by([w for w in theirs if w not in pairs.values()], key)
        for shared, group in _group_by([w for w in ours if w not in pairs], key).items():
            pairs.update(zip(group, counterparts.get(shared, []), strict=False))
    return pairs


def _same_value(first: Weight, second: Weight) -> bool:
    return first.fingerprint == second.fingerprint


def _drop_repeats(weights: list[Weight]) -> list[Weight]:
    """Keeps only the first weight with each value, since the later ones are copies of it."""
    first: dict[Hashable, Weight] = {}
    for weight in weights:
        owner = (weight.name or weight.slot) if weight.constant else None
        first.setdefault((owner, weight.fingerprint), weight)
    return list(first.values())


def _shape(weight: Weight) -> tuple[int, ...]:
    return tuple(size for size in weight.shape if size != 1)


def _group_by(weights: list[Weight], key: Key) -> dict[Hashable, list[Weight]]:
    groups = defaultdict(list)
    for weight in weights:
        if (value := key(weight)) is not None:
            groups[value].append(weight)
    return groups
