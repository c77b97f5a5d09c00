"""Speed and memory benchmarks. Run each from the checkout as ``python -m benchmarks.NAME``."""
