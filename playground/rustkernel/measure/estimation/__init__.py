"""Estimates a launch's time on a GPU that is not here.

`profile` simulates a few blocks. `simt` (with `listing`) or `tiles` turns their work into one block's `demand`, and
`memory` adds what the caches and DRAM must do. `schedule` places the blocks on a card from `calibration`, `limits`
puts the result into words, and `estimate` is the front, which returns a `result`.
"""
