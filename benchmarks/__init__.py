"""Benchmarks of the product's own code paths, on random weights of real shapes."""
