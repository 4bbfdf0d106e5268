apiVersion: v1
kind: Service
metadata:
  name: snapshot-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-controller
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: snapshot-controller
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: snapshot-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: snapshot-controller
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: snapshot-controller
  endpoints:
    - port: http
