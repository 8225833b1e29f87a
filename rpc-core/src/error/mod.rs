//! The one error type. Every error says what went wrong and whether the call ran.

mod internal;
mod kind;
mod layers;
mod serde_form;

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

pub use internal::{ResultExt, note_conflict};
pub(crate) use internal::{carries_doubt, noting_conflicts};
pub use kind::{ErrorKind, Outcome};
pub(crate) use layers::Verdict;

use crate::metadata::{Metadata, Violation};
use crate::text::{Printable, shortened};

/// A result with the framework's own [`Error`], unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The key of the reply metadata in which the delay of a rate limit travels.
pub(crate) const RETRY_AFTER: &str = "retry-after-ms";

/// Why a call failed, and whether it ran.
///
/// ```
/// use rpc_core::{Error, ErrorKind, Outcome};
///
/// let error = Error::application("out of stock");
/// assert_eq!((error.kind(), error.outcome()), (ErrorKind::Application, Outcome::Ran));
/// assert_eq!(error.message(), "out of stock");
/// ```
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    outcome: Outcome,
    message: String,
    /// Doubt that does not follow from the kind and the outcome.
    doubt: bool,
    /// The call that failed and the nodes it tried. Only an error that came out of a proxy has one.
    call: Option<String>,
    metadata: Metadata,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Plain,
    /// [`Error::unavailable`] or [`Error::rate_limited`]: a promise that its maker has done nothing.
    Refusal,
    /// A provider's layer. The kind may describe a call that the layer made, so it says nothing about that node.
    Relayed,
}

impl Error {
    /// A message is cut at this many bytes, since it may quote what a peer sent.
    const MAX_MESSAGE: usize = 16 * 1024;

    /// An error of any kind, with the outcome that the kind usually has.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Inner {
            kind,
            outcome: kind.usual_outcome(),
            message: shortened(message.into(), Self::MAX_MESSAGE),
            doubt: false,
            call: None,
            metadata: Metadata::new(),
            source: Source::Plain,
        }))
    }

    /// The handler's own answer that the call failed. The caller sees the text, and the call is not retried.
    pub fn application(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Application, message)
    }

    /// The handler has done nothing, and another node may try. Never return it after a side effect.
    ///
    /// Only the handler can know that. A library that it calls makes its errors with [`new`](Self::new), which never
    /// lets a handler's call be repeated.
    pub fn unavailable(message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Unavailable, message);
        error.0.source = Source::Refusal;
        error
    }

    /// The handler or layer has done nothing, because the caller has used up its quota. The call is not retried, and
    /// does not count against the node.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let error = rpc_core::Error::rate_limited(Duration::from_secs(2));
    /// assert_eq!(error.retry_after(), Some(Duration::from_secs(2)));
    /// ```
    pub fn rate_limited(retry_after: Duration) -> Self {
        Self::over_quota("too many calls", retry_after)
    }

    /// Sets the outcome. This is for transports and test fakes: a provider works out a handler's outcome itself.
    #[must_use]
    pub fn with_outcome(mut self, outcome: Outcome) -> Self {
        self.0.outcome = outcome;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the handler of this call ran.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Whether nobody knows what took effect: the outcome is [`Outcome::Unknown`], the handler broke off with
    /// [`internal`](ResultExt::internal) or a panic, its answer was lost, or one of those befell a call further down.
    pub fn in_doubt(&self) -> bool {
        match self.0.outcome {
            Outcome::NotRun => self.0.doubt,
            Outcome::Unknown => true,
            Outcome::Ran => self.0.doubt || matches!(self.0.kind, ErrorKind::Internal | ErrorKind::Panic),
        }
    }

    /// How long to wait before calling again, if the call was refused as [`ErrorKind::RateLimited`].
    pub fn retry_after(&self) -> Option<Duration> {
        retry_after(&self.0.metadata)
    }

    /// The cause alone, exactly as it was given. `Display` adds the service, version, method and nodes tried.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The metadata that came back with the failure.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Adds a pair for the caller. It travels one hop.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.metadata.insert(key, value);
        self
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn over_quota(cause: &str, retry_after: Duration) -> Self {
        let millis = u64::try_from(retry_after.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        let message = format!("{cause}; try again in {:?}", Duration::from_millis(millis));
        let mut error = Self::new(ErrorKind::RateLimited, message);
        error.0.source = Source::Refusal;
        error.with_metadata(RETRY_AFTER, millis.to_string())
    }

    pub(crate) fn with_all_metadata(mut self, metadata: &Metadata) -> Self {
        self.0.metadata.merge(metadata.entries());
        self
    }

    pub(crate) fn take_metadata(&mut self) -> Metadata {
        std::mem::take(&mut self.0.metadata)
    }

    pub(crate) fn with_doubt(mut self, in_doubt: bool) -> Self {
        self.0.doubt |= in_doubt;
        self
    }

    /// For a failure after the handler has answered: it ran, and the caller can't learn how it ended.
    pub(crate) fn answer_lost(self) -> Self {
        self.with_outcome(Outcome::Ran).with_doubt(true)
    }

    pub(crate) fn in_call(mut self, call: String) -> Self {
        self.0.call = Some(call);
        self
    }

    /// Whether this is a handler's own refusal, not one that it got from a call.
    pub(crate) fn is_refusal(&self) -> bool {
        self.0.source == Source::Refusal && self.0.outcome == Outcome::NotRun && self.0.call.is_none()
    }

    /// Whether it came out of a provider's layers, and so says nothing about the node or the way to it.
    pub(crate) fn is_relayed(&self) -> bool {
        self.0.source == Source::Relayed
    }

    pub(crate) fn with_relayed(mut self, relayed: bool) -> Self {
        if relayed {
            self.0.source = Source::Relayed;
        }
        self
    }

    /// The error as the next hop up sees it when a handler returns it.
    pub(crate) fn passed_up(&self) -> Self {
        self.clone().with_call_in_message().with_outcome(Outcome::Ran).with_doubt(self.in_doubt())
    }

    /// Turns another call's error into a cause. Its metadata stays behind, since that travels only one hop.
    fn with_call_in_message(self) -> Self {
        match &self.0.call {
            Some(call) => Self::new(self.0.kind, format!("{call}: {}", self.0.message)),
            None => self,
        }
    }

    /// Hands a copy to [`find_nested`], if that is running on this thread.
    fn report_nested(&self) {
        // An error may be displayed while its thread ends.
        let _ = NESTED.try_with(|found| {
            if let Some(found) = &mut *found.borrow_mut() {
                found.push(self.clone());
            }
        });
    }
}

/// The delay that [`Error::rate_limited`] put in a reply's metadata.
pub(crate) fn retry_after(metadata: &Metadata) -> Option<Duration> {
    metadata.get(RETRY_AFTER)?.parse().ok().map(Duration::from_millis)
}

thread_local! {
    /// `Some` while [`find_nested`] runs.
    static NESTED: RefCell<Option<Vec<Error>>> = const { RefCell::new(None) };
}

/// Runs `write`, and also returns the errors that it serialized, and those in doubt that it displayed. Nothing else
/// can see into a user's error type.
pub(crate) fn find_nested<T>(write: impl FnOnce() -> T) -> (T, Vec<Error>) {
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            NESTED.set(None);
        }
    }
    let _stop = Stop;
    NESTED.set(Some(Vec::new()));
    (write(), NESTED.take().unwrap_or_default())
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        let kind = match violation {
            Violation::Key(_) => ErrorKind::BadRequest,
            Violation::Size { .. } => ErrorKind::TooLarge,
        };
        Self::new(kind, violation.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.in_doubt() {
            self.report_nested();
        }
        if let Some(call) = &self.0.call {
            write!(f, "{}: ", Printable(call))?;
        }
        Printable(&self.0.message).fmt(f)
    }
}

/// One readable line, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.in_doubt() && self.0.outcome != Outcome::Unknown { ", in doubt" } else { "" };
        write!(f, "{self} ({}, {}{doubt})", self.0.kind, self.0.outcome)
    }
}

impl std::error::Error for Error {}
