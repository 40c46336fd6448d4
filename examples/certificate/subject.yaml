apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchySubject
metadata:
  name: shop
spec:
  governor: certificate
  vars:
    dns_names: [shop.example.com, www.shop.example.com]
