apiVersion: v1
kind: ServiceAccount
metadata:
  name: respot-task
  labels:
    app.kubernetes.io/name: respot
automountServiceAccountToken: false
