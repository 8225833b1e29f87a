//! Walks a call's JSON arguments, given by name or by position.
//!
//! Each argument has its own type, which is known only at run time, so one serde visitor can't read them all. The
//! punctuation between them is read here, and serde_json reads each name and value in place.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Visitor};

use super::failure::translate;
use super::{Parser, consumed, expect_end, skip_space};
use crate::error::{CodecError, Result};

pub(crate) enum Key<'a> {
    Name(&'a str),
    Position(usize),
}

/// Calls `each` for every argument, to read it from the front of the text. No input, or `null`, means no arguments.
pub(crate) fn read_arguments<'de>(
    input: &'de str,
    mut each: impl FnMut(Key<'_>, &mut &'de str) -> Result<()>,
) -> Result<()> {
    let mut rest = input;
    let close = if take(&mut rest, '{') {
        '}'
    } else if take(&mut rest, '[') {
        ']'
    } else {
        return expect_no_arguments(rest);
    };
    let mut position = 0;
    while !take(&mut rest, close) {
        if position > 0 && !take(&mut rest, ',') {
            return Err(CodecError::new(format_args!("expected `,` or `{close}` after an argument")));
        }
        if close == '}' {
            let name = read_name(&mut rest)?;
            each(Key::Name(&name), &mut rest)?;
        } else {
            each(Key::Position(position), &mut rest)?;
        }
        position += 1;
    }
    expect_end(rest).map_err(|_| CodecError::new("trailing characters after the arguments"))
}

/// Skips white space, and then reads `mark` if it comes next.
#[inline]
fn take(rest: &mut &str, mark: char) -> bool {
    *rest = skip_space(rest);
    let Some(after) = rest.strip_prefix(mark) else { return false };
    *rest = after;
    true
}

fn read_name<'de>(rest: &mut &'de str) -> Result<Cow<'de, str>> {
    #[derive(Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    if !skip_space(rest).starts_with('"') {
        return Err(CodecError::new("expected an argument's name in double quotes"));
    }
    let mut parser = Parser::from_str(rest);
    let Name(name) = Name::deserialize(&mut parser).map_err(|error| translate(&error))?;
    *rest = &rest[consumed(parser)..];
    if take(rest, ':') { Ok(name) } else { Err(CodecError::new("expected `:` after an argument's name")) }
}

fn expect_no_arguments(input: &str) -> Result<()> {
    struct Null;

    impl Visitor<'_> for Null {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object of arguments by name, or an array of them in order")
        }

        fn visit_unit<E>(self) -> Result<(), E> {
            Ok(())
        }
    }

    if input.is_empty() {
        return Ok(());
    }
    let mut parser = Parser::from_str(input);
    parser.deserialize_any(Null).and_then(|()| parser.end()).map_err(|error| translate(&error))
}
