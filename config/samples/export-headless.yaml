# A headless Service gives each pod a name: <hostname>.<cluster id>.db.data.svc.clusterset.local.
apiVersion: v1
kind: Namespace
metadata:
  name: data
---
apiVersion: v1
kind: Service
metadata:
  name: db
  namespace: data
spec:
  clusterIP: None
  selector: {app: db}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: multicluster.x-k8s.io/v1beta1
kind: ServiceExport
metadata:
  name: db
  namespace: data
spec:
  # These become labels of the ServiceImport in every cluster.
  exportedLabels: {team: storage}
