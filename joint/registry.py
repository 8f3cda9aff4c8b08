"""Losses, heads, speech encoders and multitask strategies, by the names that configs store.

The keyword-only parameters of a registered function or constructor are its config section.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, get_type_hints

import msgspec

from joint.errors import JointError

type Factory = Callable[..., Any]


class Decorator(Protocol):
    def __call__[Part: Factory](self, part: Part, /) -> Part: ...


@dataclass(frozen=True)
class Registration:
    factory: Factory
    losses: Mapping[str, str | None] = field(default_factory=dict)  # the multitask task of each loss
    fields: Sequence[str] = ()  # required extra manifest fields
    inputs: Sequence[str] = ()  # required keys of `ForwardOutput`


class Registry(dict[str, Registration]):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, name: str) -> Registration:
        raise JointError(
            f"unknown {self.kind} {name!r} (registered: {', '.join(sorted(self)) or 'none'}): "
            "name the module that registers it with --plugin, or import it first"
        )

    def register(self, name: str, **metadata: Any) -> Decorator:
        """Return a decorator that adds its argument as `name`. Only its own module may replace it."""

        def add[Part: Factory](part: Part) -> Part:
            if name in self and (owner := self[name].factory.__module__) != part.__module__:
                raise JointError(f"both {owner} and {part.__module__} register the {self.kind} {name!r}")
            self[name] = Registration(part, **metadata)
            return part

        return add

    def bind(self, name: str, options: Mapping[str, Any] | None = None) -> Factory:
        """Return the part `name` with its config section `options`, validated against its signature."""
        factory = self[name].factory
        hints = get_type_hints(factory.__init__ if inspect.isclass(factory) else factory)
        fields: list[Any] = [
            (key, hints.get(key, Any), msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default)
            for key, parameter in inspect.signature(factory).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        ]
        schema = msgspec.defstruct("Options", fields, kw_only=True, forbid_unknown_fields=True)
        try:
            values = msgspec.convert(options or {}, schema, strict=False)
        except msgspec.ValidationError as error:
            raise JointError(f"config of the {self.kind} {name!r}: {error}".replace("`$.", "`")) from None
        return partial(factory, **msgspec.structs.asdict(values))


LOSSES, HEADS, ENCODERS, STRATEGIES = map(Registry, ("loss", "head", "encoder", "strategy"))


def register_loss(
    name: str, *, task: str | None = None, inputs: Sequence[str] = (), fields: Sequence[str] = ()
) -> Decorator:
    """Register `function(output: ForwardOutput) -> Tensor` as the loss `name`.

    `train.weights.NAME` enables it, and `train.losses.NAME` is its config section. It runs once the heads
    have produced the keys in `inputs`. `task` is its group in multitask strategies and gradient analysis,
    by default `name`. `fields` are the extra manifest fields that it reads.
    """
    return LOSSES.register(name, losses={name: task or name}, inputs=inputs, fields=fields)


def register_head(
    name: str, *, losses: Mapping[str, str | None] | None = None, fields: Sequence[str] = ()
) -> Decorator:
    """Register a subclass of `joint.Head` as `name`. `model.heads.NAME` enables and configures it.

    `losses` maps each loss that it returns to a multitask task, or to None for a loss that strategies leave
    unchanged. By default it has one loss and one task, both `name`. `fields` are as in `register_loss`.
    """
    return HEADS.register(name, losses={name: name} if losses is None else losses, fields=fields)


def register_encoder(name: str) -> Decorator:
    """Register an `nn.Module` as the speech encoder `model.speech.encoder: NAME`.

    Its constructor takes the `SpeechEncoderConfig`, and `model.speech.options` is its config section. It maps
    a waveform [batch, samples] and sample lengths [batch] to [batch, samples // 320, `channels`].
    """
    return ENCODERS.register(name)


def register_strategy(name: str) -> Decorator:
    """Register a `joint.MultitaskStrategy` as `train.remedy: NAME`, configured by `train.strategies.NAME`."""
    return STRATEGIES.register(name)


def get_loss_tasks() -> dict[str, str]:
    """Return the task of each registered loss that has one."""
    parts = (*HEADS.values(), *LOSSES.values())
    return {name: task for part in parts for name, task in part.losses.items() if task}
