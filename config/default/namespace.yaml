apiVersion: v1
kind: Namespace
metadata:
  name: mcs
  labels:
    pod-security.kubernetes.io/enforce: restricted
