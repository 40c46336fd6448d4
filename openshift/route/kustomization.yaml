# An add-on for either mode, on OpenShift: lets callbacks in from outside the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - route.yaml
