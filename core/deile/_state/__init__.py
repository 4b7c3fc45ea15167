"""The store: one SQLite database, which holds the ledger and the plugins' tables."""
