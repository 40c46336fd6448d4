apiVersion: v2
name: anarchy
description: An operator for writing operators in Ansible
type: application
version: 0.1.0
appVersion: 0.1.0
