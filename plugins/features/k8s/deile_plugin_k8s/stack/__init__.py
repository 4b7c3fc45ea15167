"""Generating the manifests. They depend only on plugins' declarations and on settings, so no cluster is needed."""
