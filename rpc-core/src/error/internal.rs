//! Hides a foreign error's text from the caller, and keeps it for the log.

use std::cell::Cell;

use super::{BoxError, Error, ErrorKind, Result, find_nested};
use crate::text::{Printable, with_causes};

/// Whether an error says that a transaction lost to another, and may succeed if it is run again.
pub type IsConflict = fn(&(dyn std::error::Error + 'static)) -> bool;

tokio::task_local! {
    /// Set while [`noting_conflicts`] runs, with whether there has been one.
    static CONFLICTS: (IsConflict, Cell<bool>);
}

/// Turns any other error into one that is safe to send.
pub trait ResultExt<T> {
    /// Logs the error with its causes, and replaces it with an [`ErrorKind::Internal`] that holds only a reference
    /// to that log line. It is [in doubt](Error::in_doubt): a database that fails may have committed first.
    ///
    /// ```
    /// use rpc_core::ResultExt;
    ///
    /// let error = std::fs::read("/no/such/secret").internal().unwrap_err();
    /// assert!(error.message().starts_with("internal error") && error.in_doubt());
    /// ```
    #[track_caller]
    fn internal(self) -> Result<T>;
}

impl<T, E: Into<BoxError>> ResultExt<T> for Result<T, E> {
    fn internal(self) -> Result<T> {
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(hide(&*error.into())),
        }
    }
}

#[track_caller]
fn hide(error: &(dyn std::error::Error + 'static)) -> Error {
    if note_conflict(error) {
        return Error::new(ErrorKind::Internal, "the call's transaction was in conflict with others");
    }
    let reference = format!("{:08x}", rand::random::<u32>());
    let (text, at) = (with_causes(error), std::panic::Location::caller());
    tracing::error!(%reference, %at, "internal error: {}", Printable(text));
    Error::new(ErrorKind::Internal, format!("internal error; the provider logged it as {reference}"))
}

/// Whether the current handler's transaction lost to another with this error. If so, and the handler fails, it runs again.
pub fn note_conflict(error: &(dyn std::error::Error + 'static)) -> bool {
    let note = |(is_conflict, met): &(IsConflict, Cell<bool>)| {
        let conflict = std::iter::successors(Some(error), |error| error.source()).any(is_conflict);
        met.set(met.get() || conflict);
        conflict
    };
    CONFLICTS.try_with(note).unwrap_or(false)
}

/// Runs a handler, and also gives whether it hid a conflict with [`internal`](ResultExt::internal). Nothing else can see
/// that error.
pub async fn noting_conflicts<T>(is_conflict: IsConflict, handler: impl Future<Output = T>) -> (T, bool) {
    let noting = async { (handler.await, CONFLICTS.with(|(_, met)| met.get())) };
    CONFLICTS.scope((is_conflict, Cell::new(false)), noting).await
}

/// Whether a foreign error wraps an [`Error`] that is in doubt.
pub fn carries_doubt(error: &(dyn std::error::Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |error| error.source());
    // anyhow and `#[error(transparent)]` leave the error that they wrap out of the causes, but they do display it.
    let (_, displayed) = find_nested(|| with_causes(error));
    causes.filter_map(|cause| cause.downcast_ref()).chain(&displayed).any(Error::in_doubt)
}
