# A whole install. To remove the controller, delete ../controller: deleting this folder's CRDs deletes every export.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, ../cluster, ../controller]
