# Lists the address of every Memcached in the namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: memcached-directory
