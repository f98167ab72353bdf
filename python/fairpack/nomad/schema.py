"""The blocks of a job file, and the keys of Nomad's API that their contents become."""

from collections.abc import Mapping
from typing import NamedTuple


class BlockSchema(NamedTuple):
    """What one kind of block may hold. Each mapping leads from a name in HCL to an API key.

    `one` and `many` are blocks, by how often they may come. `loose` is taken as far as it can be
    evaluated, since it only tells whether an update must replace allocations. `unread` lists what
    else Nomad allows, or is None to allow anything.
    """

    arguments: Mapping[str, str] = {}
    one: Mapping[str, str] = {}
    many: Mapping[str, str] = {}
    loose: Mapping[str, str] = {}
    unread: str | None = ""
    label: str = ""

    def names(self) -> list[str]:
        return [*self.arguments, *self.one, *self.many, *self.loose, *(self.unread or "").split()]


def _camel(names: str) -> dict[str, str]:
    return {name: name.title().replace("_", "") for name in names.split()}


# In rising order of precedence. Each gives the operator its own name, and sets the key given here.
_COMPARISONS = dict.fromkeys(["version", "semver", "regexp", "set_contains"], "RTarget")
_SET_FORMS = dict.fromkeys(["set_contains_all", "set_contains_any"], "RTarget")
SHORTHANDS = {
    "constraint": {**_COMPARISONS, "distinct_hosts": "RTarget", "distinct_property": "LTarget"},
    "affinity": {**_COMPARISONS, **_SET_FORMS},
}
IGNORED_SHORTHANDS = [*_SET_FORMS, "is_set", "is_not_set"]

# Read only for a caller who asks for deployments. `canary` is always read, to warn of it.
DEPLOYMENT_ARGUMENTS = _camel("auto_promote auto_revert healthy_deadline progress_deadline")

_RULE = {"attribute": "LTarget", "operator": "Operand", "value": "RTarget"}
_RULES = {"constraint": "Constraints", "affinity": "Affinities"}
_PORT = BlockSchema(
    {"static": "Value", **_camel("host_network ignore_collision")}, unread="to", label="Label"
)
_ANYTHING = BlockSchema(unread=None)

SCHEMAS: dict[str, BlockSchema] = {
    "job": BlockSchema(
        arguments={"id": "ID", **_camel("namespace type priority datacenters node_pool")},
        one={
            "parameterized": "ParameterizedJob",
            **_camel("migrate multiregion periodic reschedule update"),
        },
        many={**_RULES, "spread": "Spreads", "task": "TaskGroups", "group": "TaskGroups"},
        loose={"meta": "Meta"},
        unread="name region all_at_once consul_namespace consul_token vault_namespace vault_token "
        "vault ui secret",
        label="ID",
    ),
    "group": BlockSchema(
        arguments=_camel("count"),
        one={
            "reschedule": "ReschedulePolicy",
            **_camel("disconnect ephemeral_disk migrate scaling update"),
        },
        many={
            **_RULES,
            "network": "Networks",
            "service": "Services",
            "spread": "Spreads",
            "task": "Tasks",
            "volume": "Volumes",
        },
        loose={"meta": "Meta"},
        unread="consul max_client_disconnect prevent_reschedule_on_lost restart secret "
        "shutdown_delay stop_after_client_disconnect vault",
        label="Name",
    ),
    "task": BlockSchema(
        arguments=_camel("driver kind"),
        one=_camel("lifecycle resources"),
        many=_RULES,
        loose={"artifact": "Artifacts", "template": "Templates", **_camel("config env meta user")},
        unread="action consul csi_plugin dispatch_payload identity kill_signal kill_timeout leader "
        "logs restart scaling schedule secret service shutdown_delay vault volume_mount",
        label="Name",
    ),
    "resources": BlockSchema(
        arguments={
            "cpu": "CPU",
            "cores": "Cores",
            "disk": "DiskMB",
            "memory": "MemoryMB",
            "memory_max": "MemoryMaxMB",
            "secrets": "SecretsMB",
            "swap": "SwapMB",
        },
        one={"numa": "NUMA"},
        many={"device": "Devices", "network": "Networks"},
        unread="iops",
    ),
    "constraint": BlockSchema(
        {**_RULE, **{name: name for name in [*SHORTHANDS["constraint"], *IGNORED_SHORTHANDS]}}
    ),
    "affinity": BlockSchema(
        {**_RULE, "weight": "Weight", **{name: name for name in SHORTHANDS["affinity"]}}
    ),
    "spread": BlockSchema(_camel("attribute weight"), many={"target": "SpreadTarget"}),
    "target": BlockSchema(_camel("percent value"), label="Value"),
    "device": BlockSchema(_camel("count"), many=_RULES, label="Name"),
    "network": BlockSchema(
        _camel("mode"),
        many={"port": "DynamicPorts", "reserved_ports": "ReservedPorts"},
        unread="cidr cni device dns hostname ip mbits",
    ),
    "port": _PORT,
    "reserved_ports": _PORT,
    "volume": BlockSchema(
        _camel("per_alloc read_only source sticky type"),
        unread="access_mode attachment_mode mount_options",
        label="Name",
    ),
    "ephemeral_disk": BlockSchema({"size": "SizeMB", **_camel("migrate sticky")}),
    "lifecycle": BlockSchema(_camel("hook sidecar")),
    "reschedule": BlockSchema(_camel("attempts delay delay_function interval max_delay unlimited")),
    "scaling": BlockSchema(_camel("min"), unread=None),
    "update": BlockSchema(
        {**_camel("canary max_parallel"), **DEPLOYMENT_ARGUMENTS},
        unread="health_check min_healthy_time stagger",
    ),
    "migrate": BlockSchema(
        _camel("max_parallel"), unread="health_check healthy_deadline min_healthy_time"
    ),
    "service": BlockSchema(one=_camel("connect"), loose=_camel("name"), unread=None),
    "connect": BlockSchema(one=_camel("gateway sidecar_service sidecar_task"), unread=None),
    "sidecar_task": BlockSchema(_camel("driver"), one=_camel("resources"), unread=None),
    "numa": BlockSchema(_camel("affinity"), unread=None),
    "disconnect": _ANYTHING,
    "gateway": _ANYTHING,
    "multiregion": _ANYTHING,
    "parameterized": _ANYTHING,
    "periodic": _ANYTHING,
    "sidecar_service": _ANYTHING,
}

LOOSE_LISTS = {
    "artifact": {"source": "GetterSource"},
    "template": {"data": "EmbeddedTmpl", "destination": "DestPath", "source": "SourcePath"},
}
