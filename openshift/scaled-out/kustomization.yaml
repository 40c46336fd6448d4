# The CRDs and their roles, the namespace `anarchy`, and the operator in scaled-out mode.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: anarchy
resources:
  - ../cluster
  - ../namespace
  - ../namespaced/scaled-out
