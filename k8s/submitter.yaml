# For people and CI. It is bound to nobody:
#   kubectl create rolebinding NAME -n NAMESPACE --role respot-submitter --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: respot-submitter
  labels:
    app.kubernetes.io/name: respot
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  # Creating is for a dry run. Whoever may create a Job can make the same Pod through it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The rest is for `respot check`.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [localsubjectaccessreviews]
    verbs: [create]
