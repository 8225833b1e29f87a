//! How one attempt at an event or a one-way call ended.

pub(crate) enum Verdict {
    Done,
    /// It was done before.
    Duplicate,
    /// It failed, and may be tried again.
    Failed(String),
    /// Its transaction lost to another. Unless it is run again at once, it has failed.
    Conflict(String),
    /// It did not run, and may be tried again, but must not run twice. A crash can make a retry queue deliver a
    /// message twice, so this one waits in the consumer, briefly, and goes to the back of its queue.
    Refused(String),
    /// There is no room for it now. It goes to the back of its queue, at no cost to its attempts.
    Deferred,
    /// Trying again would be useless or unsafe.
    Dead(String),
}
