"""DEILE. Its public modules are `deile.hookspecs`, `deile.api` and `deile.testing`; the rest are private."""
