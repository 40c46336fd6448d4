"""Ansible plugins. They run in a play's Python, so they use only the standard library and Ansible."""
