# kubectl apply -k conf/kubernetes. This folder is also the Helm chart, which installs the same.
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - admission.yaml
  - controller.yaml
  # - proxy.yaml
images:
  # Where you pushed what scripts/image builds.
  - {name: tenbin-controller, newName: tenbin-controller, newTag: 0.1.0}
