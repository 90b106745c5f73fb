//! Outputs in which each thread owns a run of `N` consecutive elements.

use super::{InBoundsMut32, StaticViewMut32};
use crate::thread::{self, Index1D, ThreadIndex32};
use crate::{DisjointSlice, SpaceLayout};

/// The index space in which each thread of a 1-D launch has `N` consecutive elements.
pub enum LinearTiles<const N: usize> {}

impl<const N: usize> SpaceLayout for LinearTiles<N> {
    type Data = ();
}

/// A run that the end of the array has cut short.
pub struct RuntimeViewMut32<'a, T>(&'a mut [T]);

impl<T> RuntimeViewMut32<'_, T> {
    /// Returns an element, or `None` past the end of the run.
    #[inline(always)]
    pub fn at(&mut self, index: u32) -> Option<InBoundsMut32<'_, T>> {
        self.0.get_mut(index as usize).map(InBoundsMut32)
    }

    /// Returns the number of elements in the run.
    pub const fn len(&self) -> u32 {
        self.0.len() as u32
    }

    /// Returns whether the run has no elements.
    pub const fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The part of a thread's run that is inside the array.
pub enum ThreadRunMut32<'a, T, const N: usize> {
    /// All `N` elements are inside the array.
    Full(StaticViewMut32<'a, T, N>),
    /// The array ends inside the run.
    Clipped(RuntimeViewMut32<'a, T>),
}

impl<T, const N: usize> ThreadRunMut32<'_, T, N> {
    /// Returns an element, or `None` past the end of the run.
    #[inline(always)]
    pub fn at(&mut self, index: u32) -> Option<InBoundsMut32<'_, T>> {
        match self {
            Self::Full(view) => view.0.get_mut(index as usize).map(InBoundsMut32),
            Self::Clipped(view) => view.at(index),
        }
    }

    /// Returns the number of elements in the run.
    #[inline(always)]
    pub fn len(&self) -> u32 {
        match self {
            Self::Full(view) => view.len(),
            Self::Clipped(view) => view.len(),
        }
    }

    /// Returns false, because a run always has an element.
    pub fn is_empty(&self) -> bool {
        false
    }

    /// Returns whether the run has fewer than `N` elements.
    pub fn is_clipped(&self) -> bool {
        matches!(self, Self::Clipped(_))
    }
}

/// The runs that one thread owns in a grid-stride loop over the array.
pub struct GridStrideRuns32<'slice, 'a, T, const N: usize> {
    slice: &'slice mut DisjointSlice<'a, T, LinearTiles<N>>,
    next: u64,
    period: u64,
}

impl<T, const N: usize> GridStrideRuns32<'_, '_, T, N> {
    /// Returns this thread's next run, or `None` past the end of the array.
    #[inline(always)]
    pub fn next_run(&mut self) -> Option<ThreadRunMut32<'_, T, N>> {
        let number = self.next;
        self.next = number.saturating_add(self.period);
        self.slice.numbered_run(number)
    }

    /// Returns the number of threads in the grid.
    pub const fn period(&self) -> u64 {
        self.period
    }
}

impl<T> DisjointSlice<'_, T, Index1D> {
    /// Returns this thread's element, or `None` for a thread past the end.
    #[inline(always)]
    pub fn element_thread32(&mut self, thread: ThreadIndex32<'_>) -> Option<InBoundsMut32<'_, T>> {
        self.own(thread.get() as usize).map(InBoundsMut32)
    }
}

impl<'a, T, const N: usize> DisjointSlice<'a, T, LinearTiles<N>> {
    /// Returns this thread's run, if the whole run is inside the array.
    #[inline(always)]
    pub fn tile_thread32(&mut self, thread: ThreadIndex32<'_>) -> Option<StaticViewMut32<'_, T, N>> {
        match self.thread_run32(thread)? {
            ThreadRunMut32::Full(view) => Some(view),
            ThreadRunMut32::Clipped(_) => None,
        }
    }

    /// Returns the part of this thread's run that is inside the array.
    #[inline(always)]
    pub fn thread_run32(&mut self, thread: ThreadIndex32<'_>) -> Option<ThreadRunMut32<'_, T, N>> {
        self.numbered_run(thread.get().into())
    }

    /// Returns this thread's runs in a loop that covers the whole array, whatever the grid's size.
    #[inline(always)]
    pub fn grid_stride_runs32(&mut self, thread: ThreadIndex32<'_>) -> GridStrideRuns32<'_, 'a, T, N> {
        let period = u64::from(thread::gridDim_x()) * u64::from(thread::blockDim_x());
        GridStrideRuns32 { slice: self, next: thread.get().into(), period }
    }

    #[inline(always)]
    fn numbered_run(&mut self, number: u64) -> Option<ThreadRunMut32<'_, T, N>> {
        let run = self.run((number as usize).checked_mul(N)?, N)?;
        if run.len() == N {
            return StaticViewMut32::from_slice(run).map(ThreadRunMut32::Full);
        }
        Some(ThreadRunMut32::Clipped(RuntimeViewMut32(run)))
    }
}
