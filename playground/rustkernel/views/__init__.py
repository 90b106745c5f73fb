"""Results as HTML, pictures and widgets."""
