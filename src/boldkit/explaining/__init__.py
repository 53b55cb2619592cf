"""Maps of what a model uses, and tests of what it relies on."""
