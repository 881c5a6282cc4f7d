# Workers that serve every study in the database, and wait for more.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tune-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: tune-worker}
  template:
    metadata:
      labels: {app: tune-worker}
    spec:
      shareProcessNamespace: true # so that the pod's first process reaps those of a run that was killed
      terminationGracePeriodSeconds: 15 # a worker hands its run back within 8 s
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tune
          command: [tune, worker]
          envFrom:
            - secretRef: {name: tune}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 1, memory: 1Gi}
