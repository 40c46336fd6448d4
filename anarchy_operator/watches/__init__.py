"""Operator SDK Ansible projects: a `watches.yaml` with its roles and playbooks."""
