"""Code that several of DEILE's own plugins share, and that the core does not need.

It can change in any release. Other people's plugins use `deile.api`, which exports the few stable names from here.
"""
