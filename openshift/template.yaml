apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: anarchy-build
  annotations:
    openshift.io/display-name: Anarchy image
    description: Builds the Anarchy image with S2I. Install the operator with one of the kustomize overlays.
    tags: ansible,operator,python
labels:
  app.kubernetes.io/name: anarchy
parameters:
  - name: GIT_URL
    description: Your copy of the Anarchy repository, with any roles, playbooks and collections to build in.
    required: true
  - name: GIT_REF
    description: The branch, tag or commit to build. Empty means the default branch.
  - name: CONTEXT_DIR
    description: The directory that holds anarchy.py, if it is not the top of the repository.
  - name: BUILDER_IMAGE
    description: An S2I builder with Python 3.11 or later.
    value: registry.access.redhat.com/ubi9/python-312:latest
    required: true
  - name: ANARCHY_PROGRAMS
    description: The programs to install for plays, or none.
    value: oc kubectl helm
  - name: CONDA_CHANNEL
    description: Where those programs come from. It may be the URL of a mirror.
    value: conda-forge
objects:
  - apiVersion: image.openshift.io/v1
    kind: ImageStream
    metadata:
      name: anarchy
    spec:
      # Lets the Deployments in this namespace name the image as anarchy:latest.
      lookupPolicy:
        local: true
  - apiVersion: build.openshift.io/v1
    kind: BuildConfig
    metadata:
      name: anarchy
    spec:
      source:
        type: Git
        git:
          uri: ${GIT_URL}
          ref: ${GIT_REF}
        contextDir: ${CONTEXT_DIR}
      strategy:
        type: Source
        sourceStrategy:
          from:
            kind: DockerImage
            name: ${BUILDER_IMAGE}
          env:
            - name: ANARCHY_PROGRAMS
              value: ${ANARCHY_PROGRAMS}
            - name: CONDA_CHANNEL
              value: ${CONDA_CHANNEL}
      output:
        to:
          kind: ImageStreamTag
          name: anarchy:latest
      triggers:
        - type: ConfigChange
