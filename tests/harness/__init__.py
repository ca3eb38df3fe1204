"""What the end-to-end tests and the benchmark run the packaged product with, and judge it by."""
