apiVersion: v1
kind: ServiceAccount
metadata:
  name: respot-driver
  labels:
    app.kubernetes.io/name: respot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: respot-driver
  labels:
    app.kubernetes.io/name: respot
rules:
  # Patching is for its own Job, which it fails when a task has failed.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  # Only an event says why a Job gets no Pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Deleting is for a Pod whose node has vanished.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # Only for tasks with several nodes.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: respot-driver
  labels:
    app.kubernetes.io/name: respot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: respot-driver
subjects:
  - kind: ServiceAccount
    name: respot-driver
