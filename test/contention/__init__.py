"""What virtual CPUs share, and the limit that it sets. `docs/internals/scaling.md` has the method."""
