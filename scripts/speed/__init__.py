"""What `scripts/benchmark` runs. Each group is a module whose `CASES` maps names to functions of a `Bench`.

A case yields `Figure`s. `bench` has the timing, and `tables` the output.
"""
