"""Reading the forge and the ledger. Nothing here writes."""
