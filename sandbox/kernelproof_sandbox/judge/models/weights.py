"""Gives both models the same weights, either as constructed or with constant ones perturbed."""

import dataclasses
import math

import torch
from torch import Tensor

from kernelproof_sandbox.common.findings import Code
from kernelproof_sandbox.common.messages import Bind, Construct, Injection, Weight
from kernelproof_sandbox.common.rules import rules_of
from kernelproof_sandbox.harness.transfer.exchange import spec_of
from kernelproof_sandbox.judge.models.reference import Reference
from kernelproof_sandbox.judge.models.remote import Candidate
from kernelproof_sandbox.judge.numerics.matching import Matching, guess_matchings, match_weights
from kernelproof_sandbox.protocol import Finding

_STATISTICS = ("running_mean", "running_var")
# Kernels that fuse a norm in training mode rarely keep these up, and no output depends on them.
_NOT_COMPARED = (*_STATISTICS, "num_batches_tracked")
_NAMES_SHOWN = 6
_ADVICE = "Give its parameters the reference's names."


class Weights:
    def __init__(self, reference: Reference, candidate: Candidate, recipe: Construct) -> None:
        self._reference, self._candidate, self.recipe = reference, candidate, recipe
        self._moved: dict[Weight, Tensor] = {}
        self._kernel_weights = candidate.construct(recipe, [])
        self._by_seed_alone = not rules_of(recipe.options).copies_weights
        self.matching = match_weights(reference.weights, self._kernel_weights, self._by_seed_alone)
        self._first_matching = self.matching
        self.buffers = self._list_buffers_to_compare()
        if self.matching.unequal:
            self.rebuild_kernel()
        else:
            self._bind()

    @property
    def defaults(self) -> list[Weight]:
        """The matched weights that start as a constant, such as a bias of zeros.

        With those values, a kernel that ignores them would pass.
        """
        return [weight for weight in self.matching.pairs if self._can_hide_a_bug(weight)]

    def list_other_matchings(self) -> list[Matching]:
        """Returns the matchings to try before the kernel is blamed for a wrong answer.

        One copies no weight, since a kernel may store a transformed weight under the same name. The
        others guess at the counterparts of the weights that have none yet.
        """
        if self._by_seed_alone:
            return []
        by_seed = match_weights(self._reference.weights, self._kernel_weights, True)
        first = self._first_matching
        return [*([by_seed] if first.unequal else []), *guess_matchings(first)]

    def use(self, matching: Matching) -> None:
        if matching is not self.matching:
            self.matching = matching
            self.rebuild_kernel()

    def match_as(self, other: "Weights") -> None:
        """Pairs the same names as `other` does, which is for the same models at other sizes."""
        wanted = other.matching.names, len(other.matching.transposed)
        matchings = [self.matching, *self.list_other_matchings()]
        alike = (each for each in matchings if (each.names, len(each.transposed)) == wanted)
        self.use(next(alike, self.matching))

    def perturb_constant_weights(self, moved: bool) -> None:
        """Rebuilds both models with `defaults` moved to random values, or put back."""
        if moved == bool(self._moved):
            return
        generator = torch.Generator().manual_seed(self.recipe.seed + 1)
        wanted = self.defaults if moved else []
        self._moved = {w: _perturb_constant(self._reference.tensor(w), generator) for w in wanted}
        self._reference.build({Injection(w.slot, w.version): v for w, v in self._moved.items()})
        self.rebuild_kernel()

    def rebuild_kernel(
        self,
        values: dict[Weight, Tensor] | None = None,
        own_values: dict[Weight, Tensor] | None = None,
        **changes: object,
    ) -> None:
        """Constructs ModelNew again, with the reference's weights and with those given.

        `values` are by the reference's weights, and `own_values` by the kernel's.
        Setting the parameters would not do, since a constructor may derive other tensors from them.
        """
        copied = {weight: self._reference.tensor(weight) for weight in self.matching.unequal}
        values = copied | self._moved | (values or {})
        injected = {
            self.matching.pairs[ours]: value.transpose(0, 1).contiguous()
            if ours in self.matching.transposed
            else value
            for ours, value in values.items()
        } | (own_values or {})
        request = dataclasses.replace(
            self.recipe,
            injections=[Injection(weight.slot, weight.version) for weight in injected],
            values=[spec_of(value) for value in injected.values()],
            **changes,  # type: ignore[arg-type]
        )
        self._candidate.construct(request, list(injected.values()))
        self._bind()

    def live_parameters(self) -> dict[Weight, str]:
        """Maps the reference's parameters that the kernel keeps unchanged to their names there."""
        return {
            ours: theirs.name
            for ours, theirs in self.matching.pairs.items()
            if theirs.name and theirs.final and ours.kind == "parameter"
        }

    def warn_of_untested(self) -> Finding | None:
        """Names the constant weights that could not be perturbed, for want of a counterpart."""
        names = [w.name for w in self.matching.unmatched if self._can_hide_a_bug(w)]
        consequence = "were only checked at their initial values"
        if self.recipe.options.backward:
            compared = self._gradients()
            names += [name for name in self._trainable() if name not in (*compared, *names)]
            consequence += ", and their gradients were not"
        return _warn_of_unmatched(names, consequence)

    def note_untested_state(self) -> Finding | None:
        """Names the tensors that the reference's forward changes, and that were not compared."""
        names = [name for name in self._reference.runner.state.names if name not in self.buffers]
        if not names or not rules_of(self.recipe.options).checks_memory:
            return None
        return Code.STATE_NOT_TESTED.finding(
            f"The reference's forward also changes {_list_some([f'`{name}`' for name in names])}. "
            "Whether the kernel does was not tested."
        )

    def warn_of_uncopied(self) -> Finding | None:
        """Names the random weights that have no counterpart, which may explain a wrong answer."""
        drawn = [w for w in self.matching.unmatched if w.kind == "parameter" and not w.constant]
        consequence = "may differ between the two models"
        sizes = {math.prod(weight.shape) for weight in self.matching.without_doubtful_pairs().spare}
        if self._by_seed_alone:
            advice = "Under KernelBench's rules it must draw them in the reference's order."
        elif any(math.prod(weight.shape) in sizes for weight in drawn):
            advice = f"It has others of the same size, but no pairing gave the answer. {_ADVICE}"
        else:
            advice = "They are missing: it has no other parameter or buffer of their size."
        return _warn_of_unmatched([weight.name for weight in drawn], consequence, advice)

    def warn_of_guessed(self) -> Finding | None:
        """Names the weights that were paired by their size and order alone."""
        if not (guessed := self.matching.guessed):
            return None
        pairs = [f"`{w.name}` as `{self.matching.pairs[w].name}`" for w in guessed]
        return Code.UNMATCHED_PARAMETERS.finding(
            f"ModelNew was given the reference's {_list_some(pairs)}, going by their sizes and "
            f"order, since their names and initial values differ. {_ADVICE}"
        )

    def _bind(self) -> None:
        renamed = {ours.name: theirs.name for ours, theirs in self.matching.pairs.items()}
        state = [renamed.get(name) or name for name in self._reference.runner.state.names]
        gradients = self._gradients() if self.recipe.options.backward else {}
        self._reference.want_gradients(list(gradients))
        self._reference.want_buffers(self.buffers)
        if state or gradients:
            self._candidate.ask(Bind(state, gradients, self.buffers))

    def _list_buffers_to_compare(self) -> list[str]:
        """Lists the buffers that forward changes, and that ModelNew has by name and shape.

        Only those in the `state_dict` count. Others may be scratch space, or a table that is filled
        on demand, which a kernel can do without.
        """
        state = self._reference.runner.state
        if not (state.names and rules_of(self.recipe.options).checks_memory):
            return []
        persistent = self._reference.model.state_dict()
        in_kernel = {
            w.name: w.shape for w in self._kernel_weights if w.kind == "buffer" and w.final
        }
        return [
            name
            for name in state.names
            if name in persistent
            and not name.endswith(_NOT_COMPARED)
            and in_kernel.get(name) == state.get_saved(name).shape
        ]

    def _trainable(self) -> list[str]:
        return [name for name, p in self._reference.model.named_parameters() if p.requires_grad]

    def _gradients(self) -> dict[str, str]:
        trainable, pairs = self._trainable(), self.matching.pairs
        return {
            ours.name: name
            for ours, name in self.live_parameters().items()
            if ours.name in trainable
            and ours not in self.matching.transposed
            and (pairs[ours].kind, pairs[ours].shape) == ("parameter", ours.shape)
        }

    def _can_hide_a_bug(self, weight: Weight) -> bool:
        name = weight.name or ""
        # Statistics that a call updates are those of training mode, where they are not read.
        read = name.endswith(_STATISTICS) and name not in self._reference.runner.state.names
        learned = weight.kind == "parameter" or read
        return weight.constant and learned and self._reference.tensor(weight).is_floating_point()


def _perturb_constant(value: Tensor, generator: torch.Generator) -> Tensor:
    """Moves each value by 10 to 30%, and each zero by 0.1 to 0.3.

    Signs are kept, so that a variance or a temperature stays positive.
    """
    size, side = torch.rand(2, *value.shape, generator=generator)
    noise = ((0.1 + 0.2 * size) * (side - 0.5).sign()).to(value)
    return torch.where(value == 0, noise, value * (1 + noise))


def _warn_of_unmatched(
    names: list[str | None], consequence: str, advice: str = _ADVICE
) -> Finding | None:
    if not names:
        return None
    shown = _list_some([f"`{name}`" for name in names])
    message = f"ModelNew has no clear counterpart of {shown}, so these {consequence}. {advice}"
    return Code.UNMATCHED_PARAMETERS.finding(message)


def _list_some(items: list[str]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return ", ".join(items[:_NAMES_SHOWN]) + more
