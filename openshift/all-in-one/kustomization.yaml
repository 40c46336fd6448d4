# The CRDs and their roles, the namespace `anarchy`, and the operator in all-in-one mode.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: anarchy
resources:
  - ../cluster
  - ../namespace
  - ../namespaced/all-in-one
