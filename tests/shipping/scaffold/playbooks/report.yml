- hosts: localhost
  roles: [report]
