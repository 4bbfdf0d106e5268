//! A Kubernetes CSI snapshot controller.
