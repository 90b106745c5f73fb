//! The file that rust-analyzer takes for a cell. It is sent the text of the cell in place of this.
