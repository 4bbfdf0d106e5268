# One replica will do: after downtime, the latest slot that was missed is run. More wait as standbys.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: snapshot-scheduler
  namespace: kube-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: snapshot-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: snapshot-scheduler
    spec:
      serviceAccountName: snapshot-scheduler
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: snapshot-scheduler
          image: localhost/snapshot-scheduler:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - --http-endpoint=:8080
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
