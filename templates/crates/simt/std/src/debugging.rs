//! `dbg!`, which writes to the module's print log.

unsafe extern "Rust" {
    /// Records a message for the host to format. rustkernel's runtime.ll defines this.
    /// With `is_dbg`, the host puts the block and the thread before the message, and a newline after it.
    #[link_name = "__rustkernel_print_message"]
    #[stable(feature = "rust1", since = "1.0.0")]
    pub safe fn print(message: core::fmt::Arguments<'_>, is_dbg: bool);
}

/// Prints an expression, its value and its source position, and returns the value.
///
/// Many threads may print, so each value takes one line, as with `{:?}`, and the line names its block and thread.
#[macro_export]
#[stable(feature = "rust1", since = "1.0.0")]
macro_rules! dbg {
    () => {
        $crate::debugging::print($crate::format_args!("[{}]", $crate::__position!()), true)
    };
    ($value:expr $(,)?) => {
        // A `match` keeps the expression's temporaries alive until the value has been printed.
        match $value {
            value => {
                $crate::debugging::print(
                    $crate::format_args!("[{}] {} = {:?}", $crate::__position!(), $crate::stringify!($value), &value),
                    true,
                );
                value
            }
        }
    };
    ($($value:expr),+ $(,)?) => {
        ($($crate::dbg!($value)),+,)
    };
}

#[doc(hidden)]
#[macro_export]
#[stable(feature = "rust1", since = "1.0.0")]
macro_rules! __position {
    () => {
        $crate::concat!($crate::file!(), ":", $crate::line!(), ":", $crate::column!())
    };
}
