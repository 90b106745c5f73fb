//! Single elements, and views of a fixed length.

/// An index that is known to be below `N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalIndex32<const N: usize>(u32);

impl<const N: usize> LocalIndex32<N> {
    /// Returns the index, or `None` unless it is below `N`.
    #[inline(always)]
    pub const fn new(raw: u32) -> Option<Self> {
        if (raw as usize) < N { Some(Self(raw)) } else { None }
    }

    /// Returns the index `I`, which is checked at compile time.
    #[inline(always)]
    pub const fn constant<const I: u32>() -> Self {
        const { Self::new(I).expect("the index is out of bounds") }
    }

    /// Returns the index as a number.
    #[inline(always)]
    pub const fn get(&self) -> u32 {
        self.0
    }
}

/// An element that is known to be in bounds.
pub struct InBounds32<'a, T>(&'a T);

/// An element that is known to be in bounds, and that only this thread may write.
pub struct InBoundsMut32<'a, T>(pub(super) &'a mut T);

/// A view of exactly `N` elements.
pub struct StaticView32<'a, T, const N: usize>(&'a [T; N]);

/// A view of exactly `N` elements, which only this thread may write.
pub struct StaticViewMut32<'a, T, const N: usize>(pub(super) &'a mut [T; N]);

macro_rules! accessors {
    ($view:ident $element:ident $($mutable:ident)?) => {
        impl<T> $element<'_, T> {
            /// Borrows the element.
            #[inline(always)]
            pub fn get(&self) -> &T {
                self.0
            }

            /// Returns a copy of the element.
            #[inline(always)]
            pub fn read(&self) -> T
            where
                T: Copy,
            {
                *self.0
            }
        }

        impl<'a, T, const N: usize> $view<'a, T, N> {
            /// Views a slice, or returns `None` unless it has exactly `N` elements.
            #[inline(always)]
            pub fn from_slice(slice: &'a $($mutable)? [T]) -> Option<Self> {
                slice.try_into().ok().filter(|_| N > 0).map(Self)
            }

            /// Returns an element, with no bounds check.
            #[inline(always)]
            pub fn at(&$($mutable)? self, index: LocalIndex32<N>) -> $element<'_, T> {
                // SAFETY: the index's type guarantees that it is below `N`.
                unsafe { core::hint::assert_unchecked((index.0 as usize) < N) };
                $element(&$($mutable)? self.0[index.0 as usize])
            }

            /// Returns element `I`, which is checked at compile time.
            #[inline(always)]
            pub fn at_const<const I: u32>(&$($mutable)? self) -> $element<'_, T> {
                self.at(LocalIndex32::constant::<I>())
            }

            /// Returns `N`.
            pub const fn len(&self) -> u32 {
                N as u32
            }

            /// Returns false, because a view always has an element.
            pub const fn is_empty(&self) -> bool {
                false
            }
        }
    };
}

accessors!(StaticView32 InBounds32);
accessors!(StaticViewMut32 InBoundsMut32 mut);

impl<T> InBoundsMut32<'_, T> {
    /// Borrows the element, for writing.
    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.0
    }

    /// Replaces the element.
    #[inline(always)]
    pub fn write(&mut self, value: T) {
        *self.0 = value;
    }
}
