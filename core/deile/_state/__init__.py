"""The store: one SQLite database, with the ledger as its spine."""
