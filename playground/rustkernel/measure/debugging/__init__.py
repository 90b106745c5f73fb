"""`Kernel.debug`: records one block of a launch on the simulator, and reads its variables and memory at any step."""
