"""Runs Tile IR. Each value has a first axis for the tile blocks of a batch, of length 1 where they all agree."""
