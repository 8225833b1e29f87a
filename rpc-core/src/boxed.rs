//! Boxes for the values that every call makes.

use std::pin::Pin;

/// `Box::new(make())`, but the value is made in its box. A large future that is built on the stack is copied whole,
/// though little of it is in use yet.
#[inline(always)]
pub fn boxed_with<T>(make: impl FnOnce() -> T) -> Box<T> {
    Box::write(Box::new_uninit(), make())
}

/// The same for `Box::pin`.
#[inline(always)]
pub fn pinned_with<T>(make: impl FnOnce() -> T) -> Pin<Box<T>> {
    Box::into_pin(boxed_with(make))
}
