- hosts: localhost
  roles: [probe]
