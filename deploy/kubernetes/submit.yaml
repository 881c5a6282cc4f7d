# Submits my-study.yaml from the config map tune-study, with the code and data beside it.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune-submit
spec:
  backoffLimit: 4 # the database may not be up yet, and submitting twice adds nothing
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submit
          image: tune
          command: [tune, start, --study, my-study.yaml, --workers, "0"]
          envFrom:
            - secretRef: {name: tune}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: study, mountPath: /studies}
      volumes:
        - name: study
          configMap: {name: tune-study}
