"""The matrix instructions, which a whole warp or warpgroup runs together.

Each row imports only from the rows below it:

- `convergence` holds threads until their warp or warpgroup is complete.
- `moves` is `ldmatrix`, `stmatrix` and `movmatrix`. `mma` and `wgmma` are the tensor cores' instructions.
- `products` multiplies matrices, `descriptors` finds them in shared memory, and `hazards` checks `wgmma`'s registers.
- `fragments` moves matrices in and out of registers.
- `layouts` says which lane holds which element, `elements` knows their types, and `pipeline` what is in flight.
"""
