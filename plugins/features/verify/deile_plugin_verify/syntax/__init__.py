"""Finding the functions in a source file with tree-sitter, and making edits that disable them."""
