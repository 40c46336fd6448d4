# All-in-one mode in the current namespace. Needs no cluster rights once ../../cluster is installed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: deployment-patch.yaml
