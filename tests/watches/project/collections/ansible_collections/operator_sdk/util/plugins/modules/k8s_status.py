from ansible.module_utils.basic import AnsibleModule
from kubernetes import config, dynamic

if __name__ == "__main__":
    module = AnsibleModule(
        {"api_version": {}, "kind": {}, "name": {}, "namespace": {}, "status": {"type": "dict"}}
    )
    given = module.params
    client = dynamic.DynamicClient(config.new_client_from_config())
    resource = client.resources.get(api_version=given["api_version"], kind=given["kind"])
    place = {"name": given["name"], "namespace": given["namespace"]}
    obj = resource.get(**place).to_dict()
    obj["status"] = {**obj.get("status", {}), **given["status"]}
    resource.status.patch(body=obj, content_type="application/merge-patch+json", **place)
    module.exit_json(changed=True)
