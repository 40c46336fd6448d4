apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: __OPERATOR__
images:
  - {name: anarchy, newName: registry.example.com/you/__OPERATOR__, newTag: "0.1"}
resources:
  - config/manager/namespace.yaml
  - config/operator
  - config/rbac/role.yaml
  - governor.yaml
