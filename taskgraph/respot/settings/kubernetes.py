"""The `kubernetes` block."""
# ruff: noqa: RUF009

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from respot.settings.fields import setting
from respot.settings.values import (
    Image,
    Limit,
    Line,
    PipArguments,
    Positive,
    Truth,
    Variable,
    listed,
    matching,
    one_value,
    passed_on,
)

AbsolutePath = Annotated[Line, matching(r"/.+", "an absolute path")]
_label = matching(r"[a-zA-Z0-9]([a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?", "a label's value")
LabelValue = Annotated[Line, _label]
KubernetesName = Annotated[
    Line, matching(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "lower-case letters, digits and -")
]


def _any_of(value: object) -> str | list[str]:
    values = list(dict.fromkeys(_label(one_value(item)) for item in listed(value) or [""]))
    return values if values[1:] else values[0]


def _of_a_job(patch: object) -> object:
    if isinstance(patch, dict) and patch.keys() - {"metadata", "spec", "apiVersion", "kind"}:
        raise ValueError(
            'is for a whole Job, so it begins with "metadata" or "spec". '
            "A Pod's fields go under spec.template.spec"
        )
    return patch


_Field = Annotated[object, passed_on("true", "false", "yes", "no", "on", "off")]
Patch = Annotated[Mapping[Line, _Field], _of_a_job]


@dataclass(frozen=True, eq=False, repr=False)
class Driver:
    image: Image | None = None
    service_account: KubernetesName = "respot-driver"
    patch: Patch = field(default_factory=dict)
    template: Line | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Kubernetes:
    context: Line | None = None
    namespace: KubernetesName | None = None
    provider: Literal["gke", "eks", "karpenter", "aks"] | None = None
    spot_wait: Limit = 900
    node_selector: Mapping[Line, Annotated[object, _any_of]] = field(default_factory=dict)
    queue: LabelValue | None = None
    service_account: KubernetesName | None = None
    secret: KubernetesName | None = None
    secret_fields: Mapping[Variable, Line] = field(default_factory=dict)
    pull_secret: KubernetesName | None = None
    env: Mapping[Variable, Line] = field(default_factory=dict)
    volumes: Mapping[AbsolutePath, KubernetesName] = field(default_factory=dict)
    restricted: Truth = False
    user: Positive | None = setting(1000, takes_null=True)
    runtime_image: Image | None = None
    install: PipArguments = ()
    patch: Patch = field(default_factory=dict)
    template: Line | None = None
    driver: Driver = field(default_factory=Driver)

    def __post_init__(self) -> None:
        if self.runtime_image and self.install:
            raise ValueError('has both "runtime_image" and "install". One of them is enough')
