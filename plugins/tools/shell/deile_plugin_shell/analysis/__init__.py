"""Analyses a bash command line, without running it, to find which permissions it needs.

`syntax` parses the text into statements and words. `wrappers` finds the commands inside `env`, `xargs` and the like,
and `readonly` recognises those that only read. `needs` puts these together. Whatever cannot be determined is marked
opaque: no allow rule narrower than `*` covers it.
"""
