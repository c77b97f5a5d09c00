"""Speed, memory and accuracy benchmarks. Run each from the checkout as ``python -m benchmarks.NAME``."""
