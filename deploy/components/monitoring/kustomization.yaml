# Scraping and alerts for the Prometheus Operator, and a dashboard for Grafana. See docs/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
configMapGenerator:
  - name: snapshot-controller-dashboard
    namespace: kube-system
    files:
      - snapshot-controller.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
