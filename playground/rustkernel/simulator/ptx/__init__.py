"""The PTX interpreter. The threads of a batch of blocks are the lanes of NumPy arrays."""
