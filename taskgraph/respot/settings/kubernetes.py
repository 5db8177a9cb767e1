"""The `kubernetes` block."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from respot.settings.values import Image, Limit, Line, Listed, Positive, Truth, Variable, matching

AbsolutePath = Annotated[Line, matching(r"/.+", "an absolute path")]
LabelValue = Annotated[
    Line, matching(r"[a-zA-Z0-9]([a-zA-Z0-9_.-]{0,61}[a-zA-Z0-9])?", "a label's value")
]
KubernetesName = Annotated[
    Line, matching(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "lower-case letters, digits and -")
]


@dataclass(frozen=True, eq=False, repr=False)
class Driver:
    image: Image | None = None
    service_account: KubernetesName = "respot-driver"
    template: Line | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Kubernetes:
    context: Line | None = None
    namespace: KubernetesName | None = None
    provider: Literal["gke", "eks", "karpenter", "aks"] | None = None
    spot_wait: Limit = 900
    node_selector: Mapping[Line, LabelValue] = field(default_factory=dict)
    queue: LabelValue | None = None
    service_account: KubernetesName | None = None
    secret: KubernetesName | None = None
    pull_secret: KubernetesName | None = None
    env: Mapping[Variable, Line] = field(default_factory=dict)
    volumes: Mapping[AbsolutePath, KubernetesName] = field(default_factory=dict)
    restricted: Truth = False
    user: Positive = 1000
    install: Listed[Line] = ()
    template: Line | None = None
    driver: Driver = field(default_factory=Driver)
