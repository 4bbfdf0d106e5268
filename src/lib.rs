//! A Kubernetes CSI snapshot controller.

#[cfg(test)]
mod crd;
