"""One script per library for `benchmarks.speed`. Each peer runs in its own environment, without recmodels."""
