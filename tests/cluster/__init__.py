"""A real control plane of Kubernetes, and a small node in place of the kubelet."""
