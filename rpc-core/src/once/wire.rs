//! The metadata in which a client and a provider agree on a store. Being metadata, it crosses every transport.
//!
//! Each attempt names the store that may run it, and any other provider refuses it and announces its own store. So a
//! repeat can never run where the first attempt is unknown.

use crate::wire::envelope::{Reply, Status};
use crate::{Error, ErrorKind, Metadata, Outcome, Result};

/// The metadata in which a caller's own idempotency key travels. A transport puts its header's value here.
pub const KEY: &str = "rpc-idempotency-key";

/// The header in which it comes from, and goes to, programs in other languages.
pub const KEY_HEADER: &str = "idempotency-key";

/// On a call: its [`StoreChoice`].
pub const CHOICE: &str = "rpc-once";

/// On a refusal: the provider's [`StoreId`].
const ANNOUNCED: &str = "rpc-once-store";

/// On a refusal: no earlier call with this key and these arguments has taken effect.
pub const KEY_CHECKED: &str = "rpc-once-checked";

const LONGEST_KEY: usize = 255;

/// A store, as one caller sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreId {
    Shared(u64),
    /// A table of slots that one provider has set up for one client.
    Memory(u64),
}

/// The stores that may run an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreChoice {
    /// None: the client only wants to hear which there is.
    Ask,
    /// Any provider whose build has the method as `once`.
    Any,
    AnyShared,
    Shared(u64),
    /// A slot serves one call at a time, and its calls are numbered upwards.
    Slot {
        table: u64,
        slot: u32,
        number: u64,
    },
}

impl StoreId {
    /// The refusal of an attempt that this store cannot answer.
    pub fn refusal(self, why: &str) -> Error {
        let text = match self {
            Self::Shared(id) => format!("shared.{id:x}"),
            Self::Memory(table) => format!("memory.{table:x}"),
        };
        Error::new(ErrorKind::Unsupported, why).with_metadata(ANNOUNCED, text)
    }

    /// The reverse of [`refusal`](Self::refusal).
    pub fn announced_in(error: &Error) -> Option<Self> {
        let text = error.metadata().get(ANNOUNCED).filter(|_| error.outcome() == Outcome::NotRun)?;
        match text.split_once('.')? {
            ("shared", id) => hex(id.as_bytes()).map(Self::Shared),
            ("memory", table) => hex(table.as_bytes()).map(Self::Memory),
            _ => None,
        }
    }
}

impl StoreChoice {
    /// A form that this build does not know matches no store, like [`Ask`](Self::Ask).
    pub fn read(text: &str) -> Self {
        let mut parts = text.as_bytes().split(|byte| *byte == b'.');
        let mut read = || {
            let name = parts.next()?;
            let mut number = || hex(parts.next()?);
            match name {
                b"any" => Some(Self::Any),
                b"any-shared" => Some(Self::AnyShared),
                b"shared" => number().map(Self::Shared),
                b"memory" => {
                    Some(Self::Slot { table: number()?, slot: number()?.try_into().ok()?, number: number()? })
                }
                _ => None,
            }
        };
        read().unwrap_or(Self::Ask)
    }

    pub fn text(self) -> String {
        let (name, numbers): (_, &[u64]) = match self {
            Self::Ask => ("ask", &[]),
            Self::Any => ("any", &[]),
            Self::AnyShared => ("any-shared", &[]),
            Self::Shared(id) => ("shared", &[id]),
            Self::Slot { table, slot, number } => ("memory", &[table, slot.into(), number]),
        };
        let mut text = String::with_capacity(64);
        text.push_str(name);
        for number in numbers {
            text.push('.');
            for place in (0..=(number | 1).ilog2() / 4).rev() {
                text.push(char::from(b"0123456789abcdef"[(number >> (4 * place)) as usize % 16]));
            }
        }
        text
    }
}

/// Every `once` call has three of these, and `write!` and `from_str_radix` take twice as long over them.
fn hex(digits: &[u8]) -> Option<u64> {
    if !(1..=16).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |number, digit| Some(number << 4 | u64::from(char::from(*digit).to_digit(16)?)))
}

/// Whether a call counts on its method being `once`.
#[inline]
pub fn needs_once(metadata: &Metadata) -> bool {
    metadata.iter().any(|(name, _)| name == KEY || name == CHOICE)
}

/// HTTP drops the spaces around a header, and the IETF's draft puts the key in quotes. Neither is part of a key, however
/// it travels.
pub fn bare_key(key: &str) -> &str {
    let key = key.trim_matches(' ');
    key.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(key)
}

pub fn check_key(key: &str) -> Result<()> {
    let problem = match key.len() {
        1..=LONGEST_KEY if !key.contains(char::is_control) => return Ok(()),
        1..=LONGEST_KEY => "has a control character".to_owned(),
        bytes => format!("has {bytes} bytes"),
    };
    let message = format!("the idempotency key {problem}; use 1 to {LONGEST_KEY} bytes of printable text");
    Err(Error::new(ErrorKind::BadRequest, message).with_metadata(KEY_CHECKED, "1"))
}

/// Whether a call has a key, and a caller that relies on the provider to say what that leaves in doubt.
pub fn has_bare_key(metadata: &Metadata) -> bool {
    metadata.get(KEY).is_some() && metadata.get(CHOICE).is_none()
}

/// The error of a call that has its caller's own key. That it did not run says nothing about earlier calls with the
/// key, unless the store was read.
pub fn keyed(error: Error) -> Error {
    let in_doubt = error.outcome() == Outcome::NotRun && error.metadata().get(KEY_CHECKED).is_none();
    error.with_doubt(in_doubt)
}

/// As [`keyed`], if the call `has_key`.
#[inline]
pub fn keyed_reply<P>(has_key: bool, reply: Reply<P>) -> Reply<P> {
    match reply {
        Reply { metadata, status: Status::Error(error) } if has_key => {
            keyed(error.with_all_metadata(&metadata)).into()
        }
        reply => reply,
    }
}

/// Whether a shared store keeps a failure as the key's answer. It keeps those that the handler chose.
pub fn is_answer(error: &Error) -> bool {
    error.kind() == ErrorKind::Application && error.outcome() == Outcome::Ran && !error.in_doubt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_reads_back_and_an_unknown_one_matches_no_store() {
        use StoreChoice::*;
        for choice in [Ask, Any, AnyShared, Shared(u64::MAX), Slot { table: 7, slot: u32::MAX, number: 255 }]
        {
            assert_eq!(StoreChoice::read(&choice.text()), choice);
        }
        for number in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]) {
            assert_eq!(Shared(number).text(), format!("shared.{number:x}"));
            assert_eq!(StoreChoice::read(&format!("shared.{number:X}")), Shared(number));
        }
        for text in ["shared.", "shared.é", "shared.10000000000000000"] {
            assert_eq!(StoreChoice::read(text), Ask, "{text}");
        }
        for text in ["", "shared", "shared.x", "memory.1.2", "memory.1.100000000.3", "later.1"] {
            assert_eq!(StoreChoice::read(text), Ask, "{text}");
        }
    }
}
