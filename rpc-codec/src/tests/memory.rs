//! The count of a value's decoded size, held against what the allocator really gave out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, LinkedList, VecDeque};

use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::*;
use crate::{Parameter, Parameters};

const MIB: usize = 1024 * 1024;

macro_rules! row {
    ($($field:ident)*) => {
        wire! {
            #[derive(Default)]
            struct Row { $(#[serde(skip_serializing_if = "Option::is_none")] $field: Option<String>,)* }
            #[derive(Default)]
            struct FullRow { $($field: Option<String>,)* }
        }
    };
}
row!(a b c d e f g h i j k l m n o p q r s t);

wire! {
    #[serde(tag = "type")]
    enum Tagged<T> { Rows { rows: T } }
    struct Rows<T> { rows: T }
    struct Flattened<T> { #[serde(flatten)] inner: Rows<T> }
}

fn taking<T: Wire>() -> Parameters {
    Parameters::new(vec![Parameter::new("value", ValueType::of::<T>())])
}

/// Decodes, and gives the most bytes that were allocated at once.
fn peak<R>(decode: impl FnOnce() -> R) -> (R, usize) {
    let mut outcome = None;
    let allocations = allocation_counter::measure(|| outcome = Some(decode()));
    (outcome.unwrap(), allocations.bytes_max as usize)
}

#[track_caller]
fn refused_within<T: Wire>(codec: Codec, input: &[u8], limits: Limits) -> usize {
    let ty = ValueType::of::<T>();
    let (outcome, taken) = peak(|| ty.decode(codec, Input::Borrowed(input), limits));
    let error = outcome.unwrap_err();
    let (message, limit) = (error.to_string(), limits.max_decoded_bytes());
    assert!(error.over_limit() && !error.is_denied(), "{message}");
    assert!(
        message.contains(&format!("limit of {limit} bytes")) && message.contains("raise `max_message_size`")
    );
    assert!(taken <= limit + limit / 2, "{codec:?} took {taken} bytes");
    taken
}

const SMALL: Limits = Limits { max_bytes: MIB, max_depth: 128 };

fn json_list(element: &str, count: usize) -> String {
    format!("[{}]", vec![element; count].join(","))
}

#[test]
fn a_million_empty_rows_are_refused_under_the_default_limits() {
    refused_within::<Vec<Row>>(Codec::Json, json_list("{}", 1_000_000).as_bytes(), Limits::default());
}

#[test]
fn a_list_with_a_length_is_refused_before_it_is_built() {
    let nones = |header: &[u8], none: u8| [header, &vec![none; 4_000_000]].concat();
    let inputs = [
        (Codec::Compact, nones(&[0x80, 0x92, 0xf4, 0x01], 0)),
        (Codec::Named, nones(&[0xdd, 0, 0x3d, 0x09, 0], 0xc0)),
    ];
    for (codec, input) in inputs {
        assert!(refused_within::<Vec<Option<Row>>>(codec, &input, Limits::default()) < 2 * MIB);
    }
}

#[test]
fn rows_that_serde_buffers_are_refused_too() {
    let entries: Vec<_> = (0..60_000).map(|key| format!("\"{key}\":null")).collect();
    let map = format!("{{{}}}", entries.join(","));
    fn check<T: Wire>(rows: &str) {
        let json = format!(r#"{{"type":"Rows","rows":{rows}}}"#);
        let named = encode(&serde_json::from_str::<serde_json::Value>(&json).unwrap(), Codec::Named);
        for (codec, input) in [(Codec::Json, json.as_bytes()), (Codec::Named, &named)] {
            refused_within::<Tagged<T>>(codec, input, SMALL);
            refused_within::<Flattened<T>>(codec, input, SMALL);
        }
    }
    check::<Vec<Row>>(&json_list("{}", 60_000));
    check::<Vec<Option<Row>>>(&json_list("null", 60_000));
    check::<HashMap<String, Option<Row>>>(&map);
}

/// The count is at least two thirds of the real peak, and at most `slack` times it.
#[track_caller]
fn counted_truly<T: Wire>(value: T, slack: usize) {
    let (parameters, values) = (taking::<T>(), [Value::new(value)]);
    for codec in codecs() {
        let payload = parameters.encode(&values, codec, Limits::default()).unwrap();
        let (codec, input, mut counted) = (payload.codec(), payload.into_bytes(), 0);
        let (outcome, real) = peak(|| {
            parameters.decode_metered(codec, Input::Borrowed(&input), Limits::default(), &mut |bytes| {
                assert!(bytes > counted);
                counted = bytes;
                true
            })
        });
        outcome.unwrap();
        assert!(real > 200_000, "the value is too small to tell");
        assert!(
            (counted + 32 * 1024) * 3 >= real * 2 && counted <= real * slack,
            "{codec:?}: {counted} for {real}"
        );
    }
}

#[test]
fn the_count_follows_the_allocator() {
    let text = |index: u32| format!("{index:040}");
    counted_truly("x".repeat(300_000), 2);
    counted_truly((0..40_000_u64).collect::<Vec<_>>(), 2);
    counted_truly((0..40_000_u64).collect::<VecDeque<_>>(), 2);
    counted_truly((0..20_000_u64).collect::<LinkedList<_>>(), 2);
    counted_truly((0..30_000_u64).collect::<BTreeSet<_>>(), 2);
    counted_truly((0..30_000_u64).collect::<HashSet<_>>(), 2);
    counted_truly((0..5000).map(|index| (text(index), text(index))).collect::<HashMap<_, _>>(), 2);
    counted_truly((0..5000).map(|index| (index, text(index))).collect::<BTreeMap<_, _>>(), 2);
    counted_truly(vec![vec![7_u8; 1000]; 300], 2);
    counted_truly(vec![bytes::Bytes::from(vec![7; 1000]); 300], 2);
    counted_truly(vec![None::<FullRow>; 3000], 2);
    counted_truly(vec![Some(Box::<FullRow>::default()); 1000], 2);
    counted_truly(vec![Ok::<_, u8>(Box::new(None::<FullRow>)); 1000], 2);
    counted_truly(vec![vec![FullRow::default()]; 500], 2);
    counted_truly(vec![BTreeMap::from([(1_u8, FullRow::default())]); 100], 2);
    counted_truly(vec![HashMap::from([(1_u8, FullRow::default())]); 200], 2);
    counted_truly(vec![json!({"a": [1], "b": "text"}); 1000], 3);
    counted_truly(Tagged::Rows { rows: vec![Row::default(); 1000] }, 2);
    counted_truly(Flattened { inner: Rows { rows: (0..5000).map(text).collect::<Vec<_>>() } }, 2);
}

#[test]
fn types_that_keep_no_text_are_not_counted_for_it() {
    counted_truly(vec![uuid::Uuid::max(); 16_384], 2);
    counted_truly(vec![rust_decimal::Decimal::MAX; 16_384], 2);
}

#[test]
fn a_grant_is_asked_only_for_large_arguments_and_may_stop_them() {
    let parameters = taking::<Vec<String>>();
    for codec in codecs() {
        let decode = |count: usize, grant: &mut dyn FnMut(usize) -> bool| {
            let values = [Value::new(vec!["x".repeat(100); count])];
            let input = parameters.encode(&values, codec, Limits::default()).unwrap().into_bytes();
            peak(|| parameters.decode_metered(codec, Input::Borrowed(&input), Limits::default(), grant))
        };
        decode(100, &mut |_| panic!("a small call asked for memory")).0.unwrap();
        let mut refusals = 0;
        let (outcome, taken) = decode(20_000, &mut |bytes| {
            refusals += usize::from(bytes > MIB);
            bytes <= MIB
        });
        let error = outcome.unwrap_err();
        assert!(error.is_denied() && !error.over_limit() && refusals == 1, "{error}");
        assert!(taken < MIB + MIB / 4, "{codec:?} took {taken}");
    }
}

#[test]
fn the_limit_is_for_all_the_arguments_together() {
    let ty = ValueType::of::<Vec<Option<Row>>>();
    let parameters = Parameters::new(vec![Parameter::new("a", ty.clone()), Parameter::new("b", ty)]);
    let values = [(); 2].map(|()| Value::new(vec![None::<Row>; 8700]));
    let limits = Limits { max_bytes: MIB - 1, ..SMALL };
    let input = parameters.encode(&values, Codec::Compact, limits).unwrap().into_bytes();
    assert!(parameters.decode(Codec::Compact, Input::Borrowed(&input), limits).is_ok());
    let values = [8700, 9000].map(|len| Value::new(vec![None::<Row>; len]));
    let input = parameters.encode(&values, Codec::Compact, limits).unwrap().into_bytes();
    let error = parameters.decode(Codec::Compact, Input::Borrowed(&input), limits).unwrap_err();
    assert!(error.over_limit() && error.to_string().starts_with("b: "), "{error}");
}

#[test]
fn a_refusal_stands_even_if_the_type_swallows_it() {
    wire!(
        struct Lenient(#[serde(deserialize_with = "or_empty")] Vec<Option<Row>>);
    );
    fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Option<Row>>, D::Error> {
        Ok(Vec::deserialize(deserializer).unwrap_or_default())
    }
    for codec in codecs() {
        refused_within::<Lenient>(codec, &encode(&Lenient(vec![None; 30_000]), codec), SMALL);
    }
}

#[test]
fn json_cannot_hide_in_the_text_of_a_raw_value() {
    let hidden = BTreeMap::from([(crate::meter::RAW_VALUE.to_owned(), "[1]".to_owned())]);
    for codec in [Codec::Named, Codec::Json] {
        let input = encode(&hidden, codec);
        assert_eq!(decode::<BTreeMap<String, String>>(codec, &input).unwrap(), hidden);
        let error = decode::<serde_json::Value>(codec, &input).unwrap_err();
        assert!(error.to_string().ends_with("is reserved by serde_json"), "{error}");
    }
}

#[test]
fn a_large_array_in_a_box_travels_on_a_default_stack() {
    wire! {
        struct Page { #[serde(with = "serde_big_array::BigArray")] bytes: [u8; 131_072] }
        struct Chain { page: Box<Page>, next: Option<Box<Chain>> }
    }
    std::thread::Builder::new()
        .stack_size(2 * MIB)
        .spawn(|| {
            let page = || stacker::grow(16 * MIB, || Box::new(Page { bytes: [7; 131_072] }));
            let chain = Chain { page: page(), next: Some(Box::new(Chain { page: page(), next: None })) };
            goes_named(chain);
            goes_named(Tagged::Rows { rows: page() });
        })
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_map_whose_keys_have_names_inside_is_counted() {
    wire! {
        #[derive(Eq, Hash)]
        enum Side { Left, Right(u32) }
        #[derive(Eq, Hash)]
        struct Place { row: u32, side: Side }
    }
    fn check<K: Wire + Eq + std::hash::Hash>(key: impl Fn(u32) -> K) {
        let map: HashMap<K, Option<Row>> = (0..30_000).map(|number| (key(number), None)).collect();
        refused_within::<HashMap<K, Option<Row>>>(Codec::Named, &encode(&map, Codec::Named), SMALL);
    }
    check(Side::Right);
    check(|row| Place { row, side: Side::Left });
}

#[test]
fn a_large_payload_holds_little_more_than_its_length() {
    let value = Value::new(("x".repeat(6 * MIB), 7_u8));
    for codec in codecs() {
        // After a small payload no buffer is reused, which would hide its size.
        encode(&(String::new(), 7_u8), codec);
        let mut payload = None;
        let encode =
            || payload = ValueType::of::<(String, u8)>().encode(&value, codec, Limits::default()).ok();
        let held = allocation_counter::measure(encode).bytes_current as usize;
        assert!(held < payload.unwrap().len() + MIB, "{codec:?} holds {held} bytes");
    }
}

#[test]
fn large_payloads_reuse_a_buffer_and_never_share_one() {
    type Lists = (Vec<u64>, u8);
    let lists = |len: u64| -> Lists { ((len..2 * len).collect(), 7) };
    for codec in codecs() {
        let encode =
            |value: &Value| ValueType::of::<Lists>().encode(value, codec, Limits::default()).unwrap();
        let large = Value::new(lists(100_000));
        // Other tests share the pool, and may now and then take the buffer.
        let allocated = (0..10).map(|_| allocation_counter::measure(|| drop(encode(&large))).bytes_total);
        assert!(allocated.min().unwrap() < 1024, "{codec:?}");

        let lens = [100_001, 100_002, 3, 100_000, 60_000, 400_000, 0, 99_999];
        for (len, payload) in lens.map(|len| (len, encode(&Value::new(lists(len))))) {
            assert!(decode::<Lists>(codec, &payload.into_bytes()).unwrap() == lists(len), "{codec:?}: {len}");
        }
    }
}
