import os

import requests
from ansible.module_utils.basic import AnsibleModule

if __name__ == "__main__":
    types = {name: {"type": "dict"} for name in ("counter", "gauge", "histogram", "summary")}
    module = AnsibleModule({"name": {}, "description": {}, **types})
    url = f"http://localhost:{os.environ['WATCHES_USER_METRICS_PORT']}/metrics"
    response = requests.post(url, json=module.params, timeout=30)
    if response.status_code != 200:
        module.fail_json(msg=response.text)
    module.exit_json(changed=True)
