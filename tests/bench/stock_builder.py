"""WarmBuilder's peer: builds scalar indexes with stock Lance on one node, for the same lines of input."""

import sys

import lance

if __name__ == "__main__":
    for line in sys.stdin:
        path, name, column, kind = line.rstrip("\n").split("\t")
        lance.dataset(path).create_scalar_index(column, kind, name)
        print("done", flush=True)
