//! What a caller is told when the database fails. The database's own text goes only to the log.

use std::fmt::Display;

use rpc_core::{Error, ErrorKind, Printable, ResultExt};
use sqlx::error::DatabaseError;

use crate::database::Dialect;

pub const HIDDEN_ROW: &str = "the key has a row that can't be read: does row-level security hide it?";

/// Before the handler has started.
pub fn unavailable(cause: sqlx::Error) -> Error {
    tracing::warn!("cannot begin a call's transaction: {}", Printable(cause));
    Error::new(ErrorKind::Unavailable, "the provider cannot use its database; its log has the cause")
}

/// After the handler has started. The outcome is unknown, so the caller repeats the call, and learns what was committed.
pub fn lost(cause: impl Display) -> Error {
    tracing::warn!("a call's transaction was interrupted: {}", Printable(cause));
    Error::new(
        ErrorKind::ConnectionLost,
        "the call's transaction was interrupted; the provider's log has the cause",
    )
}

/// The transaction is certainly undone, and the provider runs the handler again.
fn conflict() -> Error {
    Error::new(ErrorKind::Unavailable, "the call's transaction was in conflict with another")
}

pub fn is_conflict<DB: Dialect>(error: &(dyn std::error::Error + 'static)) -> bool {
    // anyhow and `#[error(transparent)]` leave the `sqlx::Error` out of an error's causes, but not its own cause.
    let cause = error.source().and_then(|cause| cause.downcast_ref::<Box<dyn DatabaseError>>());
    cause.and_then(|cause| cause.code()).is_some_and(|code| DB::CONFLICTS.contains(&&*code))
}

/// Whether the database refused a statement, and would refuse it again.
pub fn is_lasting<DB: Dialect>(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| !DB::is_passing(&code))
}

/// A failure that would only happen again, such as a deferred constraint's, is not worth repeating.
pub fn failed_commit<DB: Dialect>(cause: sqlx::Error) -> Error {
    if is_conflict::<DB>(&cause) {
        return conflict();
    }
    if !is_lasting::<DB>(&cause) {
        return lost(cause);
    }
    let hint = "did the handler ignore a failed statement, change its role, or end the transaction itself?";
    let cause = format!("the database refused to commit the handler's transaction ({hint}): {cause}");
    Err::<(), _>(cause).internal().expect_err("it was made from an error")
}

pub fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
