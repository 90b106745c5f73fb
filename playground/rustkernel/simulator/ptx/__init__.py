"""The PTX interpreter. The threads of a batch of blocks are the lanes of NumPy arrays.

Each row imports only from the rows below it:

- `machine` schedules groups of threads, and `collectives` holds those that wait for each other.
  `stalls` finds deadlocks.
- `decoder` turns an instruction into a function. `propagation` and `conditionals` make it follow taint.
- `asynchronous/` has the copies, the mbarriers and the barriers of clusters and of parts of a block.
- `accesses` (with `memory_operands` and `cas_guesses`) and `warps` are the instructions that need more than registers.
  `matrix/` has those of the tensor cores.
  `integers`, `floats`, `conversions` and `comparisons` are those that only compute.
- `operands`, `clusters` and `specials` read and write the registers of a group.
- `groups` and `batch` (with `spills`) are the state of a running launch.
- `image` and `flow` are the loaded module and its control flow.
- `forms`, `literals`, `fp8` and `rounding` know nothing of a launch.
"""
