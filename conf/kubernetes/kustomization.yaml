# kubectl apply -k conf/kubernetes. Gateway API's own CRDs must be installed first.
resources:
  - crds.yaml
  - rbac.yaml
  - admission.yaml
  - controller.yaml
images:
  # Where you pushed what the Dockerfile builds.
  - {name: tenbin-controller, newName: tenbin-controller, newTag: 0.1.0}
