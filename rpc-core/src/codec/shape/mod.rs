//! The shape of a type: what its `Deserialize` impl asks for.

mod explore;
mod fingerprint;
mod probe;

pub(super) use fingerprint::fingerprint;
pub(crate) use fingerprint::{combine, hash};
pub(super) use probe::ProbeFn;
pub(crate) use probe::SAMPLE_TEXTS;

/// A type's shape, with the named types that it refers to.
#[derive(Debug)]
pub(crate) struct Layout {
    pub root: Shape,
    pub definitions: Vec<Definition>,
    /// The path to the first opaque part, and why it is opaque.
    pub first_opaque: Option<(String, &'static str)>,
    /// For each type with aliases, the names that serde declares and one name per member.
    aliased: Vec<(Names, Vec<&'static str>)>,
}

/// The names that serde declares for a struct or an enum, or the part of them that belongs to one member.
pub(crate) type Names = &'static [&'static str];

/// A struct, enum or newtype.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: &'static str,
    /// With the name, this tells the type from any other in the same program.
    pub id: std::any::TypeId,
    pub shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Shape {
    Scalar(Scalar),
    Option(Box<Shape>),
    Seq(Box<Shape>),
    Map(Box<[Shape; 2]>),
    Tuple(Vec<Shape>),
    /// `closed` is `deny_unknown_fields`.
    Struct {
        fields: Vec<Member<Shape>>,
        closed: bool,
    },
    /// A unit variant has no shape. `other` is the variant marked `#[serde(other)]`.
    Enum {
        variants: Vec<Member<Option<Shape>>>,
        other: Option<usize>,
    },
    /// An index into [`Layout::definitions`].
    Defined(usize),
    /// The probe could not see in, for this reason.
    Opaque(&'static str),
}

/// A field or a variant.
#[derive(Debug)]
pub(crate) struct Member<T> {
    /// Its name and aliases, never none. serde doesn't say which is the name.
    pub names: Names,
    pub shape: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scalar {
    Unit,
    Bool,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Char,
    String,
    Bytes,
}

impl Scalar {
    /// The name in Rust. Fingerprints hash it, so it can never change.
    pub(crate) fn name(self) -> &'static str {
        const NAMES: [&str; 17] = [
            "()", "bool", "u8", "u16", "u32", "u64", "u128", "i8", "i16", "i32", "i64", "i128", "f32", "f64",
            "char", "String", "Bytes",
        ];
        NAMES[self as usize]
    }
}

impl Layout {
    /// Follows references. The explorer leaves no cycle that is made of references alone.
    #[inline]
    pub(crate) fn resolve<'a>(&'a self, mut shape: &'a Shape) -> &'a Shape {
        while let Shape::Defined(index) = shape {
            shape = &self.definitions[*index].shape;
        }
        shape
    }

    /// The name of a field or variant by position, given the names that serde declares, which include aliases.
    pub(super) fn member_name(&self, declared: Names, index: usize) -> &'static str {
        let aliased = self.aliased.iter().find(|(names, _)| *names == declared);
        aliased.map_or(declared, |(_, names)| names).get(index).copied().unwrap_or("?")
    }
}

impl<T> Member<T> {
    #[inline]
    pub(super) fn is_called(&self, name: &'static str) -> bool {
        // The compiler usually gives both serde impls the same literal.
        self.names.first().is_some_and(|first| std::ptr::eq(*first, name)) || self.has_name(name)
    }

    fn has_name(&self, name: &str) -> bool {
        self.names.contains(&name)
    }
}
