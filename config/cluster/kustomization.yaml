# What outlives the controller. Deleting the CRDs deletes every export, and CoreDNS may depend on its role.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [generated.yaml]
