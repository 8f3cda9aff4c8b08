"""Resolution of the module names in `train.freeze`."""

from collections.abc import Collection, Sequence

from torch import nn

from joint.errors import JointError


def check_frozen_names(names: Sequence[str], module: nn.Module, part_names: Sequence[str]) -> None:
    """Refuse an entry of `names` that is not a submodule of `module`.

    `part_names` lists the top-level parts of every architecture. A part that `module` lacks is accepted,
    because a preset's `train.freeze` also applies under other `model.tasks`.
    """
    submodules = {name for name, _ in module.named_modules(remove_duplicate=False) if name}
    absent_parts = set(part_names) - submodules
    if unknown := [name for name in names if name not in submodules and _get_part(name) not in absent_parts]:
        raise JointError(
            f"train.freeze: unknown module {', '.join(map(repr, unknown))}; "
            f"the top-level parts are {', '.join(part_names)}"
        )


def select_frozen_names(names: Sequence[str], loaded_parts: Collection[str]) -> list[str]:
    """Return the entries of `names` whose weights `--init` supplied."""
    return [name for name in names if _get_part(name) in loaded_parts]


def check_trainable(module: nn.Module) -> None:
    """Refuse a `module` whose parameters are all frozen."""
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise JointError("train.freeze leaves nothing to train")


def _get_part(name: str) -> str:
    return name.partition(".")[0]
