"""The rule sets that the option `rules` chooses between. The defaults are the strict rules."""

from dataclasses import dataclass, replace

from kernelproof_sandbox.protocol import Options


@dataclass(frozen=True)
class RuleSet:
    default_seed: int | None = None
    """The seed of a trial that gives none. None draws one that the kernel cannot predict."""
    kernelbench_inputs: bool = False
    """Seeds weights and inputs as KernelBench does, checks only the drawn inputs, and casts every
    input, integers too, to `precision` or else to fp32."""
    checks_memory: bool = True
    """Keeps the gaps and aliases of inputs, compares the inputs and buffers that the reference
    changes, and fills the kernel's fresh memory with a wrong value in one check."""
    checks_configs: bool = True
    """Checks every configuration of `triton.autotune`, and not only the winner."""
    plain_allclose: bool = False
    """Compares by `torch.allclose(reference, kernel)`, with no allowance for rounding or scale."""
    half_tolerance: bool = False
    """Applies the tolerance of half types to every output."""
    copies_weights: bool = True
    """Copies the reference's weights into a kernel that drew others from the same seed."""
    drops_dropout: bool = True
    """Turns dropout off, unless the option `mode` asks for training."""
    checks_without_tf32: bool = True
    """Turns TF32 off while checking, whatever the option `tf32` says of timing."""
    shares_reference: bool = False
    """Lets the kernel use every name of the reference's file, `Model` included."""
    constructs_with_grad: bool = True
    """Runs constructors with autograd enabled."""
    unpacks_init_inputs: bool = False
    """Reads `[[], {name: value}]` from `get_init_inputs()` as keyword arguments."""
    varies_inputs: bool = True
    """Also checks on signed, rescaled and regional inputs, and on other weights."""
    compares_checked_types: bool = True
    """Requires the reference's type also of an output that the problem's checker decides."""
    checker: str = "check_outputs"
    """The problem's function that replaces the comparison, in preference to `check_outputs`."""


_SUITE = RuleSet(varies_inputs=False, checks_memory=False, half_tolerance=True)
RULE_SETS = {
    "strict": RuleSet(),
    "kernelbench": RuleSet(
        default_seed=42,
        kernelbench_inputs=True,
        checks_memory=False,
        checks_configs=False,
        plain_allclose=True,
        copies_weights=False,
        drops_dropout=False,
        checks_without_tf32=False,
        shares_reference=True,
        constructs_with_grad=False,
    ),
    "kernelgym": RuleSet(half_tolerance=True, constructs_with_grad=False, unpacks_init_inputs=True),
    "sol_execbench": replace(_SUITE, checker="check_sol_execbench"),
    "flashinfer": replace(_SUITE, checker="check_flashinfer"),
    "gpu_mode": replace(_SUITE, checks_without_tf32=False, compares_checked_types=False),
}


def rules_of(options: Options) -> RuleSet:
    return RULE_SETS[options.rules]
