"""What the inbox and the monitor learn from the pipeline. It is read from the store, and costs no request."""
