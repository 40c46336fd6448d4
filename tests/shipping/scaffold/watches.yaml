- group: cache.example.com
  version: v1
  kind: Memcached
  playbook: playbooks/report.yml
