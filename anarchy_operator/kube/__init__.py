"""Everything that talks to Kubernetes: client, informer, work queue, supervised loops and Leases."""
