//! State that every call writes, split so that threads don't write to the same cache line.

use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Several copies of `T`, of which each thread always uses the same. Threads may share one, so `T` still needs its
/// own lock or atomics.
pub struct PerThread<T>(Box<[Padded<T>]>);

/// A value that shares its cache lines with no other. Processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(T);

impl<T> From<T> for Padded<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PerThread<T> {
    pub fn new(make: impl Fn() -> T) -> Self {
        static COPIES: LazyLock<usize> = LazyLock::new(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            (2 * cores).next_power_of_two().min(64)
        });
        Self((0..*COPIES).map(|_| Padded(make())).collect())
    }

    /// The current thread's copy.
    #[inline(always)]
    pub fn get(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static NUMBER: usize = THREADS.fetch_add(1, Relaxed);
        }
        &self.0[NUMBER.with(|number| *number) & (self.0.len() - 1)].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}

impl<T: Default> Default for PerThread<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}
