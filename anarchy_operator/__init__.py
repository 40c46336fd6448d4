"""An operator for writing Kubernetes operators in Ansible."""
