"""What the pipeline stores: each item's records, the work queue and the activity log."""
