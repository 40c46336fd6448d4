# crds.yaml is the output of `anarchy crds`. Regenerate it with `make crds`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
