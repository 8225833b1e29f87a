//! What stores and transports need for `#[rpc(once)]`. Programs use a store, such as `rpc-sql`'s, and need none of this.
//!
//! A [`Store`] opens a transaction for each key. The handler works in it, and the answer is committed in it, so that
//! either both exist or neither does.

mod message;
mod store;
pub(crate) mod wire;

pub use crate::error::note_conflict;
pub use message::{Handled, handle_message};
pub use store::{Claim, Entry, Key, Record, Store, Writes, transaction, wait_after_conflict};
pub(crate) use store::{lend, within_limit};
pub use wire::{KEY, KEY_HEADER};
