# The scheduler's scraping and alerts, for the Prometheus Operator. See docs/schedules.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scrape.yaml
  - alerts.yaml
