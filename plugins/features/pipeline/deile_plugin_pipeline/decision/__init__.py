"""Pure functions from an observation of an item to its phase and its next step. docs/states.md has the diagram."""
