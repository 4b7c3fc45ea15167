"""What the pipeline offers to the inbox and the monitor. It reads the store, and never asks the forge about items."""
