# What a cluster administrator installs once. After that, any namespace's administrator can do the rest.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - roles.yaml
