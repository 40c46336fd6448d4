- hosts: localhost
  tasks:
    - operator_sdk.util.note: {run: farewell playbook}
