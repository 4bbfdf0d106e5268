//! A Kubernetes CSI snapshot controller.

#[cfg(test)]
mod crd;

#[allow(dead_code)]
mod logging;
#[allow(dead_code)]
mod options;
