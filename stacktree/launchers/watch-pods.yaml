# Watches a job's pods from inside the cluster, with the least rights that work. Reports go to this Job's log.
# Set the image and the selector below, then: kubectl apply -n NAMESPACE -f watch-pods.yaml
# Whoever may exec into a pod can do all that the pod can, so give this role only in the job's namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stacktree
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stacktree
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stacktree
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stacktree
subjects:
  - kind: ServiceAccount
    name: stacktree
---
apiVersion: batch/v1
kind: Job
metadata:
  name: stacktree-watch
spec:
  template:
    spec:
      serviceAccountName: stacktree
      restartPolicy: OnFailure  # it fails while no pod matches
      containers:
        - name: watch
          image: YOUR-IMAGE  # any with stacktree and kubectl on PATH
          command: [stacktree, watch, --pods, job-name=YOUR-JOB, --stall, 10m]
          workingDir: /reports
          volumeMounts:
            - name: reports
              mountPath: /reports
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: reports
          emptyDir: {}  # use a persistent volume to keep the snapshots
