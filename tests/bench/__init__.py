"""`./dev bench`: the packaged product beside stock Lance, in one run."""
