apiVersion: v1
kind: Service
metadata:
  name: snapshot-scheduler
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-scheduler
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: snapshot-scheduler
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: snapshot-scheduler
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-scheduler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: snapshot-scheduler
  endpoints:
    - port: http
