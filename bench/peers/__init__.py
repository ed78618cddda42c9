"""Times inferop beside other libraries. scripts/compare runs it, and docs/comparison.md describes the method."""
