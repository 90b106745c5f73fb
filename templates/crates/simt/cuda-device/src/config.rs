//! Types that describe a kernel's tuning choices at compile time. None of them holds or touches any data.
//!
//! A library gathers them in a trait that extends `Policy`, and makes its kernels generic over that trait.

use core::marker::PhantomData;

/// The extents of a tile with up to three axes.
pub trait Shape: 'static {
    /// The number of axes.
    const RANK: u8;
    /// The extent of each axis, with 1 for an axis that is absent.
    const EXTENTS: [usize; 3];
    /// The number of elements, or `None` if that overflows.
    const ELEMENTS: Option<usize>;
}

macro_rules! shapes {
    ($($name:ident<$($axis:ident),*> = $rank:literal $extents:expr;)*) => {$(
        #[doc = concat!("A shape of rank ", $rank, ".")]
        pub enum $name<$(const $axis: usize),*> {}

        impl<$(const $axis: usize),*> $name<$($axis),*> {$(
            /// The extent of this axis.
            pub const $axis: usize = $axis;
        )*}

        impl<$(const $axis: usize),*> Shape for $name<$($axis),*> {
            const RANK: u8 = $rank;
            const EXTENTS: [usize; 3] = $extents;
            const ELEMENTS: Option<usize> = product(Self::EXTENTS);
        }
    )*};
}

shapes! {
    Shape1<D0> = 1 [D0, 1, 1];
    Shape2<D0, D1> = 2 [D0, D1, 1];
    Shape3<D0, D1, D2> = 3 [D0, D1, D2];
}

#[inline]
const fn product([x, y, z]: [usize; 3]) -> Option<usize> {
    let Some(area) = x.checked_mul(y) else { return None };
    area.checked_mul(z)
}

/// Defines a trait, and the types that stand for its choices.
macro_rules! choices {
    ($(#[$about:meta] $kind:ident { $(#[$doc:meta] $name:ident)* })*) => {$(
        #[$about]
        pub trait $kind: 'static {}

        $(
            #[$doc]
            pub enum $name {}

            impl $kind for $name {}
        )*
    )*};
}

choices! {
    /// The order of a tile's elements in memory.
    Layout {
        /// The last axis is contiguous.
        RowMajor
        /// The first axis is contiguous.
        ColumnMajor
    }
    /// Where a tile is stored.
    MemorySpace {
        /// The GPU's main memory.
        Global
        /// A block's shared memory.
        Shared
        /// The threads' registers.
        Register
        /// Blackwell's tensor memory.
        TensorMemory
    }
    /// The threads that work together on a tile or an operation.
    Scope {
        /// One thread.
        Thread
        /// The 32 threads of a warp.
        Warp
        /// Four consecutive warps.
        WarpGroup
        /// The threads of a block.
        Block
        /// The blocks of a cluster.
        Cluster
    }
    /// A kind of operation, such as a copy or a multiplication. A library defines its own.
    AtomKind {}
}

/// Defines a type that only groups its parameters, and a trait through which generic code reads them.
macro_rules! descriptions {
    ($(#[$doc:meta] $name:ident<$($parameter:ident: $bound:ident as $member:ident),*>: $spec:ident;)*) => {$(
        #[$doc]
        pub struct $name<$($parameter: $bound),*>(PhantomData<fn($($parameter),*)>);

        #[doc = concat!("Gives generic code the parameters of `", stringify!($name), "`.")]
        pub trait $spec: 'static {$(
            #[doc = concat!("The parameter `", stringify!($parameter), "`.")]
            type $member: $bound;
        )*}

        impl<$($parameter: $bound),*> $spec for $name<$($parameter),*> {
            $(type $member = $parameter;)*
        }
    )*};
}

descriptions! {
    /// Describes a tile: its shape, its layout, where it is stored and which threads own it.
    Tile<S: Shape as Shape, L: Layout as Layout, M: MemorySpace as MemorySpace, Q: Scope as Scope>: TileSpec;
    /// Describes one indivisible operation: its kind, its shape and the threads that perform it.
    Atom<K: AtomKind as Kind, S: Shape as Shape, Q: Scope as Scope>: AtomSpec;
}

/// A number for a policy that stays the same from one build to the next.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyId(u64, u64);

impl PolicyId {
    /// Makes an identifier from a library's number, and the policy's number in that library.
    pub const fn new(namespace: u64, value: u64) -> Self {
        Self(namespace, value)
    }

    /// Returns the library's number.
    pub const fn namespace(self) -> u64 {
        self.0
    }

    /// Returns the policy's number in its library.
    pub const fn value(self) -> u64 {
        self.1
    }
}

/// A named set of tuning choices.
pub trait Policy: 'static {
    /// Tells this policy from every other.
    const ID: PolicyId;
}
