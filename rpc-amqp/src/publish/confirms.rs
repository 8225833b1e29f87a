//! The messages of one channel that the broker has not yet confirmed.

use std::collections::{HashSet, VecDeque};
use std::future::ready;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures_util::FutureExt;
use lapin::Channel;
use lapin::message::Delivery;
use rpc_core::{Error, ErrorKind, Outcome, Result};
use rustc_hash::FxHashSet;
use tokio_util::sync::ReusableBoxFuture;

use crate::errors;
use crate::message::{MANDATORY, Message, header, number_of};

/// So many boxes are kept for the next messages. lapin's future is large enough to be slow to allocate.
const MOST_SPARES: usize = 256;

/// Gives a confirm, and the returned message that came with it.
type Confirming = ReusableBoxFuture<'static, lapin::Result<(Confirm, Option<Box<Delivery>>)>>;

/// What the broker said of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Confirm {
    /// Every queue that it matched has it.
    Stored,
    /// It matched no queue.
    Returned,
    /// A queue refused it. Others that it matched may have it.
    Refused,
}

impl Confirm {
    /// `unroutable` makes the error for a message that was returned.
    pub fn stored_or(self, unroutable: impl FnOnce() -> Error) -> Result<()> {
        match self {
            Self::Stored => Ok(()),
            Self::Returned => Err(unroutable()),
            Self::Refused => Err(refused().with_outcome(Outcome::Unknown)),
        }
    }
}

pub(super) fn refused() -> Error {
    errors::unavailable("a queue refused the message: it is full or has failed")
}

/// Each message keeps a `T` beside it until it is confirmed.
pub(super) struct Unconfirmed<T> {
    /// Cloning lapin's own handle touches a dozen reference counts.
    channel: Arc<Channel>,
    messages: VecDeque<Sent<T>>,
    next_sequence: u64,
    /// The messages that have come back before their turn.
    returned: HashSet<Identity>,
    /// The hashes of the ids that identify an unconfirmed message.
    ids: FxHashSet<u64>,
    id_hasher: RandomState,
    spares: Vec<Confirming>,
}

/// How a returned message is recognised. Headers slow the broker down, so one is added only if the id will
/// not do.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The id's hash, which no other unconfirmed message has.
    Id(u64),
    Sequence(u64),
}

struct Sent<T> {
    identity: Identity,
    size: usize,
    confirmation: Confirming,
    kept: T,
}

impl<T> Unconfirmed<T> {
    pub async fn open(channel: Channel) -> Result<Self> {
        let selected = channel.confirm_select(Default::default()).await;
        selected.map_err(|error| errors::cannot("turn on publisher confirms", &error))?;
        Ok(Self {
            channel: Arc::new(channel),
            messages: VecDeque::new(),
            next_sequence: 0,
            returned: HashSet::new(),
            ids: FxHashSet::default(),
            id_hasher: RandomState::new(),
            spares: Vec::new(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.channel.status().connected()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Messages reach the broker in the order of these calls.
    pub fn publish(&mut self, mut message: Arc<Message>, kept: T) {
        let (size, channel) = (message.body.len(), self.channel.clone());
        let identity = match message.id().map(|id| self.id_hasher.hash_one(id)) {
            Some(hash) if self.ids.insert(hash) => Identity::Id(hash),
            _ => {
                self.next_sequence += 1;
                Arc::make_mut(&mut message).set_number(header::SEQUENCE, self.next_sequence);
                Identity::Sequence(self.next_sequence)
            }
        };
        let mut confirmation = self.spares.pop().unwrap_or_else(|| Confirming::new(std::future::pending()));
        confirmation.set(async move {
            let confirmation = message.publish(&channel, MANDATORY).await?.await?;
            let confirm = if confirmation.is_ack() { Confirm::Stored } else { Confirm::Refused };
            Ok((confirm, confirmation.take_message().map(|returned| Box::new(returned.delivery))))
        });
        // The first poll queues the frames.
        if let Some(early) = confirmation.get_pin().now_or_never() {
            confirmation.set(ready(early));
        }
        self.messages.push_back(Sent { identity, size, confirmation, kept });
    }

    /// Waits for the broker's answer to the oldest message, if there is one. It is safe to cancel.
    ///
    /// lapin hands a returned message to whichever confirm comes next, which may be that of an earlier publish, though
    /// never of a later one. So by going oldest first, each return is known by the time its own message comes up.
    pub async fn next(&mut self) -> Option<(T, Result<Confirm>)> {
        let confirmation = self.messages.front_mut()?.confirmation.get_pin().await;
        let Sent { identity, size, kept, confirmation: spare } = self.messages.pop_front()?;
        if self.spares.len() < MOST_SPARES {
            self.spares.push(spare);
        }
        let confirm = match confirmation {
            Ok((confirm, returned)) => {
                self.returned.extend(returned.and_then(|message| Identity::of(&message, &self.id_hasher)));
                Ok(confirm)
            }
            Err(error) => Err(channel_error(&error, size)),
        };
        if let Identity::Id(id) = &identity {
            self.ids.remove(id);
        }
        let was_returned = !self.returned.is_empty() && self.returned.remove(&identity);
        Some((kept, if was_returned { Ok(Confirm::Returned) } else { confirm }))
    }
}

impl Identity {
    fn of(returned: &Delivery, hasher: &impl BuildHasher) -> Option<Self> {
        match number_of(returned, header::SEQUENCE) {
            Some(sequence) => Some(Self::Sequence(sequence)),
            None => returned.properties.message_id().as_ref().map(|id| Self::Id(hasher.hash_one(id))),
        }
    }
}

/// What the end of the channel means for an unconfirmed message of `size` bytes.
fn channel_error(error: &lapin::Error, size: usize) -> Error {
    let cause = errors::cause(error);
    if cause.contains(&format!("message size {size} is larger")) {
        Error::new(ErrorKind::TooLarge, format!("the message is over the broker's limit: {cause}"))
    } else if errors::code(error) == Some(errors::ACCESS_REFUSED) {
        errors::cannot("publish", error).with_outcome(Outcome::Unknown)
    } else {
        errors::lost(format!("the channel closed before the broker confirmed the message: {cause}"))
    }
}
