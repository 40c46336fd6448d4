"""The extra vars of a reconcile."""

import re

from anarchy_operator.execution.unsafe import defuse_keys, escape, unsafe
from anarchy_operator.execution.watches.snake_case import snake_case_keys
from anarchy_operator.protocol import ObjectId, WatchPlay
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_mapping

# Connection variables such as ansible_python_interpreter run code without any template.
_STEERS_ANSIBLE = re.compile(
    r"ansible_(\w+_interpreter|connection|host|executable|(become|su|sudo|ssh|scp|sftp|shell|remote|async)(_\w+)?)"
)


def id_of(obj: Json) -> ObjectId:
    group, _, version = obj["apiVersion"].rpartition("/")
    metadata = obj["metadata"]
    return ObjectId(
        group, version, obj["kind"], metadata.get("namespace", ""), metadata["name"], metadata["uid"]
    )


def extra_vars(play: WatchPlay, *, keys_are_safe: bool) -> Json:
    """As JSON for Ansible to read. Raises ValueError for a spec that cannot be converted."""
    obj, own = play["object"], id_of(play["object"])
    spec = as_mapping(obj.get("spec"))
    parameters = snake_case_keys(spec) if play["snakeCase"] else spec
    if play["markUnsafe"]:
        parameters = {
            name: value for name, value in parameters.items() if not _STEERS_ANSIBLE.fullmatch(name)
        }
        parameters, obj, spec = unsafe(
            [parameters, obj, spec] if keys_are_safe else defuse_keys([parameters, obj, spec])
        )
    else:
        data = {key: obj[key] for key in ("metadata", "status") if key in obj}
        obj = escape(obj, []) | unsafe(data if keys_are_safe else defuse_keys(data), only_templates=True)
        parameters, spec = escape([parameters, spec], [])
    whole = re.sub("[.-]", "_", f"_{own.group}_{own.kind.lower()}")
    meta = unsafe({"name": own.name, "namespace": own.namespace}, only_templates=True)
    return {
        "meta": meta,
        **parameters,
        "ansible_operator_meta": meta,
        whole: obj,
        f"{whole}_spec": spec,
        **play["vars"],
    }
