use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;

pub(crate) trait Wire:
    Serialize + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static
{
}
impl<T: Serialize + DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static> Wire for T {}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
enum Kind {
    A,
    B(Vec<u8>),
    C { x: Option<i8>, y: (String, f64) },
}

#[test]
fn arguments_round_trip_in_each_codec() {
    let kinds = vec![Kind::A, Kind::B(vec![1, 200]), Kind::C { x: Some(-1), y: ("y".into(), 0.5) }];
    let parameters = Parameters::new(vec![
        Parameter::new("name", ValueType::of::<String>()),
        Parameter::new("kinds", ValueType::of::<Vec<Kind>>()),
    ]);
    for codec in [Codec::Named, Codec::Compact, Codec::Json] {
        let values = [Value::new("x".repeat(9000)), Value::new(kinds.clone())];
        let payload = parameters.encode(&values, codec, Limits::default()).unwrap();
        assert_eq!(payload.codec(), codec);
        let bytes = payload.into_bytes();
        let mut values = parameters.decode(codec, Input::Shared(&bytes), Limits::default()).unwrap();
        assert_eq!(values.pop().unwrap().take(), Some(kinds.clone()));
        assert_eq!(values.pop().unwrap().take(), Some("x".repeat(9000)));
    }
}
