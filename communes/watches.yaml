# The controller of AnarchyCommunes: see docs/communes.md.
- group: anarchy.gpte.redhat.com
  version: v1
  kind: AnarchyCommune
  playbook: commune.yml
  # Changes to a commune, or to what it keeps, start a run at once. This refreshes Ready.
  reconcilePeriod: 5m
  manageStatus: false
  # Whoever writes a commune must not run code with the controller's rights over the cluster.
  markUnsafe: true
  maxRunnerArtifacts: 2
  finalizer:
    # The same as v0.25's, so that either controller can release a commune that the other has kept.
    name: anarchy.gpte.redhat.com
    playbook: commune.yml
