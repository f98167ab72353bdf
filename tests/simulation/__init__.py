"""A seeded simulation of a whole control plane. docs/contributing.md says how to add to it."""
