"""Reading an item's current state from the forge and the ledger. Nothing in this package writes."""
