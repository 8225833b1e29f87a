//! An [`Error`] inside a user's error type.
//!
//! The serde form is frozen: a struct of `kind`, `message` and `in_doubt`. The kind is text, so a new kind changes
//! no contract. There is no outcome, because an error that travels as a value was returned by a handler that ran.

use std::cell::RefCell;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Error, ErrorKind, Outcome};

#[derive(Serialize, Deserialize)]
#[serde(rename = "Error")]
struct Form {
    kind: String,
    message: String,
    in_doubt: bool,
}

thread_local! {
    /// `Some` while [`find_nested`] runs.
    static FOUND: RefCell<Option<Vec<Error>>> = const { RefCell::new(None) };
}

/// Runs `encode`, and also returns the errors that it serialized, and those in doubt that it displayed. Nothing else
/// can see into a user's error type.
pub(crate) fn find_nested<T>(encode: impl FnOnce() -> T) -> (T, Vec<Error>) {
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            FOUND.set(None);
        }
    }
    let _stop = Stop;
    FOUND.set(Some(Vec::new()));
    (encode(), FOUND.take().unwrap_or_default())
}

pub(super) fn note(error: &Error) {
    // An error may be displayed while its thread ends.
    let _ = FOUND.try_with(|found| found.borrow_mut().iter_mut().for_each(|found| found.push(error.clone())));
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        note(self);
        let sent = self.passed_up();
        Form { kind: sent.kind().as_str().into(), in_doubt: sent.in_doubt(), message: sent.0.message }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Form { kind, message, in_doubt } = Form::deserialize(deserializer)?;
        Ok(Error::new(ErrorKind::from_name(&kind), message).with_outcome(Outcome::Ran).with_doubt(in_doubt))
    }
}
