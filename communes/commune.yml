- name: Give a commune's namespace its operator
  hosts: localhost
  gather_facts: false
  roles: [commune]
