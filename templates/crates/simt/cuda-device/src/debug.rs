//! Printing, assertions and clocks.

use core::arch::asm;

pub use cuda_device_macros::gpu_printf;

/// Panics unless the condition holds.
#[macro_export]
macro_rules! gpu_assert {
    ($condition:expr $(, $message:literal)?) => {
        ::core::assert!($condition $(, "{}", $message)?)
    };
}

intrinsics! {
    /// Returns the multiprocessor's cycle count.
    pub fn clock() -> u32 = "read.ptx.sreg.clock";
    /// Returns the multiprocessor's cycle count, in 64 bits.
    pub fn clock64() -> u64 = "read.ptx.sreg.clock64";
    /// Returns the time in nanoseconds, from a clock that the whole GPU shares.
    pub fn globaltimer() -> u64 = "read.ptx.sreg.globaltimer";
}

/// Ends the launch with a panic.
#[inline(always)]
pub fn trap() -> ! {
    panic!("the kernel trapped")
}

/// Stops in a debugger.
#[inline(always)]
pub fn breakpoint() {
    unsafe { asm!("brkpt;") }
}

/// Counts an event for a profiler.
#[inline(always)]
pub fn prof_trigger<const N: u32>() {
    unsafe { asm!("pmevent {};", const N) }
}

unsafe extern "C" {
    #[doc(hidden)]
    pub fn vprintf(format: *const u8, arguments: *const u64) -> i32;
}

/// Prints for a `gpu_printf!` that has a `{:?}`. Like `vprintf`, it returns a number that is not negative.
#[doc(hidden)]
#[inline(always)]
pub fn print_formatted(message: core::fmt::Arguments<'_>) -> i32 {
    device_std::debugging::print(message, false);
    0
}

/// A value that `gpu_printf!` can print with `{}`.
pub trait GpuPrintfArg: Copy {
    /// Returns the printf conversion that suits the type, and the value in the form that the conversion takes.
    #[doc(hidden)]
    fn tagged(self) -> (u8, u64);
}

macro_rules! printable {
    ($($conversion:literal, |$value:ident| $bits:expr => $($ty:ty)*;)*) => {$($(
        impl GpuPrintfArg for $ty {
            #[inline(always)]
            fn tagged(self) -> (u8, u64) {
                let $value = self;
                ($conversion, $bits)
            }
        }
    )*)*};
}

printable! {
    b'd', |value| value as u64 => i8 i16 i32 i64 isize bool;
    b'u', |value| value as u64 => u8 u16 u32 u64 usize;
    b'f', |value| (value as f64).to_bits() => f16 f32 f64;
    b'c', |value| value as u64 => char;
}

impl<T> GpuPrintfArg for *const T {
    #[inline(always)]
    fn tagged(self) -> (u8, u64) {
        (b'p', self as u64)
    }
}

impl<T> GpuPrintfArg for *mut T {
    #[inline(always)]
    fn tagged(self) -> (u8, u64) {
        self.cast_const().tagged()
    }
}
