//! A fleet health controller for Kubernetes.
