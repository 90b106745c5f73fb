//! Copies from global to shared memory that run while the thread goes on (`cp.async`). They need sm_80.
//!
//! A thread starts copies, commits them as a group, and later waits for the group. Its wait covers only its own
//! copies, so other threads also need a barrier before they read the data.

use crate::barrier::Barrier;

include!("async_copy/instructions.rs");
