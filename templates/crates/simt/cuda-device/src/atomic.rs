//! Atomics whose type gives their scope: a block, the GPU, or the whole system.
//!
//! Rust's own atomics cannot name a scope, so these are written in PTX.

use core::arch::asm;
use core::cell::UnsafeCell;

/// How an atomic operation is ordered with the thread's other memory accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOrdering {
    /// Orders nothing else.
    Relaxed,
    /// Keeps later accesses after this load, so that they see what a releasing thread wrote.
    Acquire,
    /// Keeps earlier accesses before this store, so that an acquiring thread sees them.
    Release,
    /// Both acquires and releases.
    AcqRel,
    /// Both acquires and releases, and all threads agree on the order of such operations.
    SeqCst,
}

use AtomicOrdering::*;

/// Emits one instruction, with the qualifier that the table gives for `order`. `SeqCst` adds a fence before it.
///
/// The comment after the instruction tells the `add_state_spaces` pass that this assembly is ours, and not the user's.
macro_rules! ordered {
    ($order:expr, $scope:literal, $op:literal, $rest:expr, $operands:tt, $($orders:pat => $qualifier:literal),*) => {{
        if $order == SeqCst {
            unsafe { asm!(concat!("fence.sc.", $scope, ";")) };
        }
        match $order {
            $($orders => ordered!(@ concat!($op, ".", $qualifier, ".", $scope, ".", $rest, ";"), $operands),)*
        }
    }};
    (@ $text:expr, ($($operands:tt)*)) => {
        unsafe { asm!(concat!($text, " // cuda_device::atomic"), $($operands)*) }
    };
}

macro_rules! update {
    ($order:expr, $scope:literal, $rest:expr, $operands:tt) => {
        ordered!($order, $scope, "atom", $rest, $operands,
            Relaxed => "relaxed", Acquire => "acquire", Release => "release", AcqRel | SeqCst => "acq_rel")
    };
}

/// Defines the read-modify-write methods, which return the old value.
macro_rules! updates {
    ($value:ident $bits:ident $reg:ident $scope:literal: $($name:ident $action:literal = $op:expr;)*) => {$(
        #[doc = concat!($action, ", and returns the old value.")]
        #[inline(always)]
        pub fn $name(&self, value: $value, order: AtomicOrdering) -> $value {
            let (at, new) = (self.0.get(), Self::bits(value));
            let old: $bits;
            update!(order, $scope, concat!($op, " {}, [{}], {}"), (out($reg) old, in(reg64) at, in($reg) new));
            Self::value(old)
        }
    )*};
}

macro_rules! atomic {
    ($name:ident $scope:literal $value:ident $bits:ident $reg:ident $size:literal { $($methods:tt)* }) => {
        #[doc = concat!("An `", stringify!($value), "` that is atomic at `", $scope, "` scope.")]
        #[repr(transparent)]
        pub struct $name(UnsafeCell<$value>);

        // SAFETY: every access is atomic.
        unsafe impl Sync for $name {}

        impl $name {
            /// Makes an atomic with this value.
            pub const fn new(value: $value) -> Self {
                Self(UnsafeCell::new(value))
            }

            /// Views a plain value as an atomic.
            ///
            /// # Safety
            /// `ptr` must be valid and aligned, and used only atomically while the result lives.
            #[inline(always)]
            pub const unsafe fn from_ptr<'a>(ptr: *mut $value) -> &'a Self {
                unsafe { &*ptr.cast() }
            }

            /// Returns the value. Panics if the ordering is `Release` or `AcqRel`.
            #[inline(always)]
            pub fn load(&self, order: AtomicOrdering) -> $value {
                assert!(!matches!(order, Release | AcqRel), "a load cannot release");
                let at = self.0.get();
                let found: $bits;
                ordered!(order, $scope, "ld", concat!("b", $size, " {}, [{}]"), (out($reg) found, in(reg64) at),
                    Relaxed => "relaxed", _ => "acquire");
                Self::value(found)
            }

            /// Replaces the value. Panics if the ordering is `Acquire` or `AcqRel`.
            #[inline(always)]
            pub fn store(&self, value: $value, order: AtomicOrdering) {
                assert!(!matches!(order, Acquire | AcqRel), "a store cannot acquire");
                let (at, new) = (self.0.get(), Self::bits(value));
                ordered!(order, $scope, "st", concat!("b", $size, " [{}], {}"), (in(reg64) at, in($reg) new),
                    Relaxed => "relaxed", _ => "release");
            }

            #[inline(always)]
            fn exchange_if(&self, current: $bits, new: $bits, order: AtomicOrdering) -> $bits {
                let at = self.0.get();
                let old: $bits;
                update!(order, $scope, concat!("cas.b", $size, " {}, [{}], {}, {}"),
                    (out($reg) old, in(reg64) at, in($reg) current, in($reg) new));
                old
            }

            #[inline(always)]
            fn bits(value: $value) -> $bits {
                $bits::from_ne_bytes(value.to_ne_bytes())
            }

            #[inline(always)]
            fn value(bits: $bits) -> $value {
                $value::from_ne_bytes(bits.to_ne_bytes())
            }

            $($methods)*
        }
    };
}

macro_rules! integers {
    ($($name:ident $scope:literal)*: $details:tt) => { $(integers!($name $scope $details);)* };
    ($name:ident $scope:literal ($value:ident $bits:ident $reg:ident $sign:literal $size:literal)) => {
        atomic!($name $scope $value $bits $reg $size {
            updates!($value $bits $reg $scope:
                fetch_add "Adds to the value" = concat!("add.u", $size);
                fetch_and "ANDs bits into the value" = concat!("and.b", $size);
                fetch_or "ORs bits into the value" = concat!("or.b", $size);
                fetch_xor "XORs bits into the value" = concat!("xor.b", $size);
                fetch_min "Keeps the lesser value" = concat!("min.", $sign, $size);
                fetch_max "Keeps the greater value" = concat!("max.", $sign, $size);
                swap "Replaces the value" = concat!("exch.b", $size);
            );

            /// Subtracts from the value, and returns the old value.
            #[inline(always)]
            pub fn fetch_sub(&self, value: $value, order: AtomicOrdering) -> $value {
                self.fetch_add(value.wrapping_neg(), order)
            }

            /// Stores `new` if the value is `current`. In either case, returns the value that it found.
            #[inline(always)]
            pub fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: AtomicOrdering,
                failure: AtomicOrdering,
            ) -> Result<$value, $value> {
                // One instruction serves both outcomes, so its ordering must be at least as strong as each of theirs.
                let order = match (success, failure) {
                    (_, SeqCst) | (Relaxed, _) => failure,
                    (Release, Acquire) => AcqRel,
                    _ => success,
                };
                let old = Self::value(self.exchange_if(Self::bits(current), Self::bits(new), order));
                if old == current { Ok(old) } else { Err(old) }
            }
        });
    };
}

macro_rules! floats {
    ($($name:ident $scope:literal)*: $details:tt) => { $(floats!($name $scope $details);)* };
    ($name:ident $scope:literal ($value:ident $bits:ident $reg:ident $add:literal $size:literal)) => {
        atomic!($name $scope $value $bits $reg $size {
            updates!($value $bits $reg $scope: fetch_add "Adds to the value" = $add;);

            /// Subtracts from the value, and returns the old value.
            #[inline(always)]
            pub fn fetch_sub(&self, value: $value, order: AtomicOrdering) -> $value {
                self.fetch_add(-value, order)
            }

            // PTX has no 16-bit exchange.
            /// Replaces the value, and returns the old value.
            #[inline(always)]
            pub fn swap(&self, value: $value, order: AtomicOrdering) -> $value {
                let mut old = Self::bits(self.load(Relaxed));
                loop {
                    match self.exchange_if(old, Self::bits(value), order) {
                        found if found == old => return Self::value(old),
                        found => old = found,
                    }
                }
            }
        });
    };
}

integers!(BlockAtomicU32 "cta" DeviceAtomicU32 "gpu" SystemAtomicU32 "sys": (u32 u32 reg32 "u" 32));
integers!(BlockAtomicI32 "cta" DeviceAtomicI32 "gpu" SystemAtomicI32 "sys": (i32 u32 reg32 "s" 32));
integers!(BlockAtomicU64 "cta" DeviceAtomicU64 "gpu" SystemAtomicU64 "sys": (u64 u64 reg64 "u" 64));
integers!(BlockAtomicI64 "cta" DeviceAtomicI64 "gpu" SystemAtomicI64 "sys": (i64 u64 reg64 "s" 64));
floats!(BlockAtomicF16 "cta" DeviceAtomicF16 "gpu" SystemAtomicF16 "sys": (f16 u16 reg16 "add.noftz.f16" 16));
floats!(BlockAtomicF32 "cta" DeviceAtomicF32 "gpu" SystemAtomicF32 "sys": (f32 u32 reg32 "add.f32" 32));
floats!(BlockAtomicF64 "cta" DeviceAtomicF64 "gpu" SystemAtomicF64 "sys": (f64 u64 reg64 "add.f64" 64));

macro_rules! packed {
    ($($name:ident = $kind:literal;)*) => {$(
        /// Adds to each of two 16-bit floats, and returns the old pair.
        ///
        /// # Safety
        /// `pair` must point to global memory that is used only atomically meanwhile.
        #[inline(always)]
        pub unsafe fn $name(pair: *mut u32, value: u32) -> u32 {
            let old;
            unsafe { asm!(concat!("atom.add.noftz.", $kind, " {}, [{}], {};"), out(reg32) old, in(reg64) pair, in(reg32) value) };
            old
        }
    )*};
}

packed! {
    atom_add_f16x2 = "f16x2";
    atom_add_bf16x2 = "bf16x2";
}
