//! The id of a call.

use std::fmt;
use std::time::SystemTime;

/// Names one call, and stays the same across its retries. It displays as 32 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(align(8))]
pub struct CallId(pub(crate) [u8; 16]);

impl CallId {
    /// The reverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32).map(|id| Self(id.to_be_bytes()))
    }

    pub(crate) fn random() -> Self {
        Self(rand::random::<u128>().to_le_bytes())
    }

    /// A version 7 UUID, for a call whose id a database may index. It starts with the time, so new ids share a few pages
    /// of the index. A wrong clock costs only that.
    pub(crate) fn time_ordered() -> Self {
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let random = *Self::random().0.first_chunk().expect("an id has 16 bytes");
        Self(uuid::Builder::from_unix_timestamp_millis(millis, &random).into_uuid().into_bytes())
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CallId({self})")
    }
}
