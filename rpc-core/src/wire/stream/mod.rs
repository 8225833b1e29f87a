//! Streams of items on a connection, with flow control.
//!
//! A sender may send a batch of items while its credit is above zero. The receiver gives credit as its user takes
//! items. So a slow reader holds a bounded number of bytes, and the connection never waits for it.

mod credit;
mod items_in;
mod items_out;
mod recv;
mod send;
mod table;
#[cfg(test)]
mod tests;

pub use credit::DEFAULT_WINDOW;
pub use items_in::{Decoder, ItemReader, ReceivedItems};
pub use items_out::{ItemSource, OutgoingItems, SourcePoller};
pub use recv::RecvStream;
pub use send::SendStream;
pub use table::StreamTable;
