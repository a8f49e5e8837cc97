"""The whole job, timed beside its peers and its floor. See docs/benchmarks.md."""
