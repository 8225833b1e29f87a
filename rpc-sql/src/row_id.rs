//! The primary key of a key's row.

use sha2::{Digest, Sha256};
use uuid::{Uuid, Variant, Version};

const TIME: usize = 6;
const HASH: usize = 16;

/// A hash, which has a fixed size, and takes text that a database would refuse. A row has nothing else of its key, so
/// `rpc_once_find` in Postgres's migration computes it too.
///
/// If the key is a version 7 UUID, as the id of a `once` call is, its time comes before the hash. New rows then meet at one
/// end of the index. With the hash alone each reads and writes a page of its own, which is slow once the index is large.
#[derive(Clone, Copy)]
pub struct RowId {
    time_and_hash: [u8; TIME + HASH],
    has_time: bool,
}

impl RowId {
    pub fn of(caller: &str, target: &str, key: &str) -> Self {
        let mut hash = Sha256::new();
        for part in [caller, target, key] {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let uuid = Uuid::try_parse(key).unwrap_or_default();
        let mut time_and_hash = [0; TIME + HASH];
        time_and_hash[..TIME].copy_from_slice(&uuid.as_bytes()[..TIME]);
        time_and_hash[TIME..].copy_from_slice(&hash.finalize()[..HASH]);
        let has_time =
            (uuid.get_variant(), uuid.get_version()) == (Variant::RFC4122, Some(Version::SortRand));
        Self { time_and_hash, has_time }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.time_and_hash[if self.has_time { 0 } else { TIME }..]
    }

    pub fn hash(&self) -> [u8; HASH] {
        *self.time_and_hash.last_chunk().expect("it ends with the hash")
    }
}
