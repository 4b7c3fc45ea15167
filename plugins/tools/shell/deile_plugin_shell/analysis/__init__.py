"""Analyses a bash command line, without running it, to find which permissions it needs.

`syntax` parses the text into statements and words. `wrappers` finds the commands inside `env`, `xargs` and the like,
`readonly` recognises those that only read, and `changes` finds the files that the others delete or overwrite. `needs`
puts these together. Whatever cannot be determined is marked opaque: no allow rule narrower than `*` covers it.
"""
