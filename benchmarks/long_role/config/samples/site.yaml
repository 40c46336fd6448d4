apiVersion: bench.example.com/v1
kind: Site
metadata: {name: shop}
spec:
  domain: shop.example.com
  components:
    web: {replicas: 2, env: {THEME: dark}}
    worker: {resources: {limits: {cpu: 1500m}}}
