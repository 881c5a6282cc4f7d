# The read-only dashboard. It does not start unless the secret holds TUNE_DASHBOARD_PASSWORD.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tune-dashboard
spec:
  selector:
    matchLabels: {app: tune-dashboard}
  template:
    metadata:
      labels: {app: tune-dashboard}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dashboard
          image: tune
          command: [tune, dashboard, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - secretRef: {name: tune}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            tcpSocket: {port: 8080}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: tune-dashboard
spec:
  selector: {app: tune-dashboard}
  ports:
    - port: 8080
