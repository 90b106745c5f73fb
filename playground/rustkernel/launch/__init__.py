"""A kernel and Python arguments to a Launch, with the checks that Rust's typed launcher would have made."""
