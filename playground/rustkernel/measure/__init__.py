"""Whether a launch is right, and how fast it is."""
