import math
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof_sandbox.common.messages import Weight
from kernelproof_sandbox.judge.numerics.matching import guess_matchings, match_weights

seeded = settings(derandomize=True, deadline=None, database=None)


def model(*rows):
    """Each row is a name, a value and a shape. The values "0" and "1" are constant."""
    return [
        Weight(slot, 0, name, "parameter", shape, f"{value} {shape}", value in "01", final=True)
        for slot, (name, value, shape) in enumerate(rows)
    ]


def names(matching):
    return {ours.name: theirs.name for ours, theirs in matching.pairs.items()}


@st.composite
def models(draw):
    """As in a real model, no two weights have the same random value."""
    shapes = st.sampled_from([(4,), (4, 4), (1, 4), (8,)])
    labels, values = draw(st.permutations("abcdef")), draw(st.permutations("uvwxyz"))
    count = draw(st.integers(0, 6))
    return model(
        *(
            (label, draw(st.sampled_from([value, "0", "1"])), draw(shapes))
            for label, value in zip(labels[:count], values, strict=False)
        )
    )


@seeded
@given(models(), models(), st.booleans())
def test_pairs_are_one_to_one_whatever_the_order(ours, theirs, by_value_only):
    matching = match_weights(ours, theirs, by_value_only)
    assert len(set(matching.pairs.values())) == len(matching.pairs)
    assert sorted(w.slot for w in [*matching.pairs, *matching.unmatched]) == [w.slot for w in ours]
    assert match_weights(ours[::-1], theirs[::-1], by_value_only).pairs == matching.pairs
    assert not (by_value_only and matching.unequal)


@seeded
@given(models())
def test_a_copy_matches_in_full_and_a_renamed_one_never_wrongly(ours):
    assert names(match_weights(ours, ours, False)) == {w.name: w.name for w in ours}
    renamed = match_weights(ours, [replace(w, name=w.name.upper()) for w in ours], False)
    assert all(theirs == name.upper() for name, theirs in names(renamed).items())
    assert all(weight.constant for weight in renamed.unmatched)


def test_other_values_match_by_name_or_by_a_shape_of_their_own():
    ours = model(("w", "u", (4, 4)), ("v", "v", (4, 4)), ("bias", "w", (8,)))
    theirs = model(("v", "x", (4, 4)), ("w", "y", (4, 4)), ("b", "z", (1, 8)))
    matching = match_weights(ours, theirs, False)
    assert names(matching) == {"w": "w", "v": "v", "bias": "b"}
    assert len(matching.unequal) == 3


def test_twins_are_left_unmatched_rather_than_guessed():
    ours = model(("a", "1", (4,)), ("b", "1", (4,)))
    assert match_weights(ours, model(("c", "1", (4,)), ("d", "1", (4,))), False).unmatched == ours
    assert match_weights(ours[:1], ours, False).unmatched == ours[:1]


@seeded
@given(models(), models())
def test_a_guess_only_adds_pairs_of_equal_size(ours, theirs):
    known = match_weights(ours, [replace(w, name=w.name.upper()) for w in theirs], False)
    for guess in guess_matchings(known):
        assert known.without_doubtful_pairs().pairs.items() < guess.pairs.items()
        assert sorted(w.slot for w in (*guess.pairs, *guess.unmatched)) == sorted(
            w.slot for w in (*known.pairs, *known.unmatched)
        )
        assert len(set(guess.pairs.values())) == len(guess.pairs)
        assert all(math.prod(w.shape) == math.prod(guess.pairs[w].shape) for w in guess.guessed)
