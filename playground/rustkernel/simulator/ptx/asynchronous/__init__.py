"""The instructions whose work ends later than they do, and those that synchronise part of a block or a cluster.

Each row imports only from the rows below it:

- `instructions` is the decoder's table. `waits` holds the threads that are blocked in `barriers` and `register_pool`.
- `copies` and `tensor_copies` decode the copies, and `mbarrier_ops` the instructions on mbarriers.
- `transfers` keeps the copies that are in flight, and `deadlocks` explains a wait on an mbarrier that cannot end.
- `mbarriers` is the state of each mbarrier.
- `spans` finds and checks the bytes that one instruction touches.
"""
