//! A macro for the readers' `Deserializer` impls.

/// Has each of these methods call `$target`, which takes only the visitor.
macro_rules! forward {
    ($($method:ident)* => $target:ident) => {$(
        #[inline]
        fn $method<V: serde::de::Visitor<'de>>(self, visitor: V) -> crate::error::Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

pub(crate) use forward;
