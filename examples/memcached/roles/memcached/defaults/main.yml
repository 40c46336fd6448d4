size: 1
memory_megabytes: 64
leaving: false
