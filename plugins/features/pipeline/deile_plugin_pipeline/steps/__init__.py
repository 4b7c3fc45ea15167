"""The functions that carry out each `Action`. A crash can interrupt any of them, so each is safe to repeat."""
