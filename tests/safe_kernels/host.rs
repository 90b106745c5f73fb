// This follows the kernels in the oracle's source. It stands in for `cuda_device`, and launches a kernel on the host.

mod cuda_device {
    pub mod atomic {
        pub use std::sync::atomic::{AtomicU32 as DeviceAtomicU32, Ordering as AtomicOrdering};
    }

    /// Only the import is left of the attribute.
    pub mod kernel {}

    pub mod thread {
        use crate::host::{BLOCK, THREAD};

        pub struct Index(usize);

        impl Index {
            pub fn get(&self) -> usize {
                self.0
            }
        }

        pub fn index_1d() -> Index {
            Index(THREAD.get())
        }

        /// A kernel that uses this has only one block.
        pub fn threadIdx_x() -> u32 {
            THREAD.get() as u32
        }

        pub fn sync_threads() {
            BLOCK.pass_turn(false);
            BLOCK.await_turn();
        }
    }

    pub struct DisjointSlice<'a, T>(pub &'a mut [T]);

    impl<T> DisjointSlice<'_, T> {
        pub fn get_mut(&mut self, index: thread::Index) -> Option<&mut T> {
            self.0.get_mut(index.get())
        }
    }

    pub struct SharedArray<T, const N: usize>([T; N]);

    impl<const N: usize> SharedArray<u32, N> {
        pub const UNINIT: Self = Self([0; N]);
    }

    impl<T, const N: usize> std::ops::Index<usize> for SharedArray<T, N> {
        type Output = T;

        fn index(&self, index: usize) -> &T {
            &self.0[index]
        }
    }

    impl<T, const N: usize> std::ops::IndexMut<usize> for SharedArray<T, N> {
        fn index_mut(&mut self, index: usize) -> &mut T {
            &mut self.0[index]
        }
    }
}

mod host {
    use std::cell::Cell;
    use std::collections::VecDeque;
    use std::fmt::Write;
    use std::sync::{Condvar, Mutex};
    use std::{panic, slice, thread};

    thread_local! {
        pub static THREAD: Cell<usize> = Cell::new(0);
        static FUEL: Cell<usize> = Cell::new(0);
    }

    /// The threads of a kernel with barriers run in turn, each from one barrier to its next.
    pub struct Block(Mutex<VecDeque<usize>>, Condvar);

    pub static BLOCK: Block = Block(Mutex::new(VecDeque::new()), Condvar::new());
    static PANICS: Mutex<String> = Mutex::new(String::new());

    impl Block {
        pub fn await_turn(&self) {
            drop(self.1.wait_while(self.0.lock().unwrap(), |turns| turns[0] != THREAD.get()));
        }

        pub fn pass_turn(&self, has_exited: bool) {
            let mut turns = self.0.lock().unwrap();
            if has_exited { drop(turns.pop_front()) } else { turns.rotate_left(1) }
            self.1.notify_all();
        }
    }

    /// Counts an iteration of a loop, so that a launch that would take too long is given up.
    pub fn tick() {
        FUEL.set(FUEL.get().checked_sub(1).expect("out of fuel"));
    }

    /// The kernel's scalars, and the address and the length of each of its arrays.
    #[repr(C)]
    pub struct Arguments {
        pub scalars: [u64; 6],
        arrays: [[usize; 2]; 7],
    }

    impl Arguments {
        pub fn array<'a, T>(&self, position: usize) -> &'a mut [T] {
            let [address, length] = self.arrays[position];
            unsafe { slice::from_raw_parts_mut(address as *mut T, length) }
        }
    }

    /// Writes `thread line message` and a form feed to `report` for each panic, since a message may have several lines.
    /// Returns the most iterations that any thread ran.
    pub fn launch(body: impl Fn() + Sync, threads: usize, has_barriers: bool, fuel: usize, report: &mut [u8]) -> usize {
        panic::set_hook(Box::new(|panic| {
            let line = panic.location().filter(|at| at.file() == file!()).map_or(0, |at| at.line());
            write!(PANICS.lock().unwrap(), "{} {line} {}\x0c", THREAD.get(), panic.payload_as_str().unwrap()).unwrap();
        }));
        *BLOCK.0.lock().unwrap() = (0..threads).collect();
        let run = |index| {
            THREAD.set(index);
            FUEL.set(fuel);
            BLOCK.await_turn();
            _ = panic::catch_unwind(panic::AssertUnwindSafe(&body));
            BLOCK.pass_turn(true);
            fuel - FUEL.get()
        };
        let iterations = if has_barriers {
            thread::scope(|scope| {
                let started: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
                started.into_iter().map(|one| one.join().unwrap()).max()
            })
        } else {
            (0..threads).map(run).max()
        };
        let panics = std::mem::take(&mut *PANICS.lock().unwrap()) + "\0";
        report[..panics.len()].copy_from_slice(panics.as_bytes());
        iterations.unwrap()
    }
}

macro_rules! export {
    ($($kernel:ident)*) => {
        mod exported {$(
            #[unsafe(no_mangle)]
            extern "C" fn $kernel(
                given: &crate::host::Arguments, threads: usize, has_barriers: bool, fuel: usize, report: &mut [u8; 1 << 14],
            ) -> usize {
                let [n, m, k, big, first, stride] = given.scalars;
                let body = || crate::$kernel(
                    n as _, m as _, k as _, big as _, first as _, stride as _,
                    given.array(0), given.array(1), given.array(2), given.array(3), given.array(4), given.array(5),
                    crate::DisjointSlice(given.array(6)),
                );
                crate::host::launch(body, threads, has_barriers, fuel, report)
            }
        )*}
    };
}
