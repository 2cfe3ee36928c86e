# The controller alone. `kubectl delete -k` on this folder keeps the CRDs and every export.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [generated.yaml]
