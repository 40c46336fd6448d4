from ansible.module_utils.basic import AnsibleModule
from kubernetes import client, config

if __name__ == "__main__":
    module = AnsibleModule({"name": {}, "namespace": {}, "reason": {}})
    name, namespace = module.params["name"], module.params["namespace"]
    event = {
        "metadata": {"name": name},
        "involvedObject": {"namespace": namespace},
        "reason": module.params["reason"],
    }
    client.CoreV1Api(config.new_client_from_config()).create_namespaced_event(namespace, event)
    module.exit_json(changed=True)
