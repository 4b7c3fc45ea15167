"""The manifests. They follow from declarations and settings alone, so they need no cluster."""
