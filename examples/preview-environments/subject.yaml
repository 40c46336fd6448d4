apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchySubject
metadata:
  name: pr-1042-9f3a01b
spec:
  governor: preview-environments
  vars:
    commit: 9f3a01b
    desired_state: started
