//! The one error type. Every error says what went wrong and whether the call ran.

mod kind;
mod nested;

use std::fmt;

pub use kind::{ErrorKind, Outcome};
pub(crate) use nested::find_nested;

use crate::Metadata;
use crate::text::{Printable, shortened, with_causes};

/// A result with the framework's own [`Error`], unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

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
    doubt_below: bool,
    /// The call that failed and the nodes it tried. Only an error that came out of a proxy has one.
    call: Option<String>,
    metadata: Metadata,
    /// It was made by [`Error::unavailable`].
    refusal: bool,
    /// A test asked for this outcome, so the provider does not work out the true one.
    injected: bool,
}

impl Error {
    /// A message is cut at this many bytes, since it may quote what a peer sent.
    const MAX_MESSAGE: usize = 16 * 1024;

    /// An error of any kind, with the outcome that the kind usually has.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = shortened(message.into(), Self::MAX_MESSAGE);
        Self(Box::new(Inner {
            kind,
            outcome: kind.usual_outcome(),
            message,
            doubt_below: false,
            call: None,
            metadata: Metadata::new(),
            refusal: false,
            injected: false,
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
        error.0.refusal = true;
        error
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

    /// Whether the outcome of this call, or of a call made on its behalf further down, is [`Outcome::Unknown`].
    pub fn in_doubt(&self) -> bool {
        self.0.doubt_below || self.0.outcome == Outcome::Unknown
    }

    /// The cause alone, exactly as it was given. `Display` adds the service, version, method and nodes tried.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The metadata that came back with the failure.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Adds a pair for the caller, such as when to try again. It travels one hop.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.metadata.insert(key, value);
        self
    }

    pub(crate) fn with_all_metadata(mut self, metadata: &Metadata) -> Self {
        self.0.metadata.merge(metadata.entries());
        self
    }

    pub(crate) fn take_metadata(&mut self) -> Metadata {
        std::mem::take(&mut self.0.metadata)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn with_doubt(mut self, in_doubt: bool) -> Self {
        self.0.doubt_below |= in_doubt;
        self
    }

    pub(crate) fn injected(mut self) -> Self {
        self.0.injected = true;
        self
    }

    pub(crate) fn is_injected(&self) -> bool {
        self.0.injected
    }

    pub(crate) fn in_call(mut self, call: String) -> Self {
        self.0.call = Some(call);
        self
    }

    /// Whether this is a handler's own [`Error::unavailable`], not one that it got from a call.
    pub(crate) fn is_refusal(&self) -> bool {
        self.0.refusal && self.0.outcome == Outcome::NotRun && self.0.call.is_none()
    }

    /// The error as the next hop up sees it when a handler returns it.
    pub(crate) fn passed_up(&self) -> Self {
        let error = match &self.0.call {
            Some(call) => Self::new(self.0.kind, format!("{call}: {}", self.0.message)),
            None => self.clone(),
        };
        error.with_outcome(Outcome::Ran).with_doubt(self.in_doubt())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.in_doubt() {
            nested::note(self);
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
        let doubt = if self.0.doubt_below { ", in doubt" } else { "" };
        write!(f, "{self} ({}, {}{doubt})", self.0.kind, self.0.outcome)
    }
}

impl std::error::Error for Error {}

/// Turns any other error into one that is safe to send.
pub trait ResultExt<T> {
    /// Logs the error with its causes, and replaces it with an [`ErrorKind::Internal`] that holds only a reference
    /// to that log line.
    ///
    /// ```
    /// use rpc_core::ResultExt;
    ///
    /// let error = std::fs::read("/no/such/secret").internal().unwrap_err();
    /// assert!(error.message().starts_with("internal error"));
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
    let chain = std::iter::successors(Some(error), |error| error.source());
    // anyhow and `#[error(transparent)]` leave the error that they wrap out of the chain, but they do display it.
    let (text, displayed) = find_nested(|| with_causes(error));
    let in_doubt = chain.filter_map(|error| error.downcast_ref()).chain(&displayed).any(Error::in_doubt);
    let reference = format!("{:08x}", rand::random::<u32>());
    tracing::error!(%reference, at = %std::panic::Location::caller(), "internal error: {}", Printable(text));
    Error::new(ErrorKind::Internal, format!("internal error; the provider logged it as {reference}"))
        .with_doubt(in_doubt)
}
