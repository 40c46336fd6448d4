# Scaled-out mode in the current namespace. Needs no cluster rights once ../../cluster is installed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - rbac.yaml
  - disruption-budget.yaml
patches:
  - path: deployment-patch.yaml
  - path: role-patch.yaml
    target: {kind: Role, name: anarchy}
labels:
  - pairs:
      app.kubernetes.io/name: anarchy
