"""The stepper that shows a `Recording`."""
