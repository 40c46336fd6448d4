collections:
  - name: kubernetes.core
    version: ">=3"
