- group: cache.example.com
  version: v1
  kind: Memcached
  role: memcached
  markUnsafe: true
  finalizer:
    name: cache.example.com/directory
    vars:
      leaving: true
