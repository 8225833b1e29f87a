//! Every serde form arrives equal through its export, or the call fails and says why.

mod service;

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use rpc_core::Bytes;
use serde_json::{Value, json};
pub use service::*;

use crate::support::raw::field;
use crate::support::{Codec, exported, refuses};

fn codec(method: &str) -> Codec {
    Codec::of::<FormsClient>(&GRPC, method)
}

#[track_caller]
fn arrive<T: Clone + Debug + PartialEq + Send + Sync + 'static>(
    method: &str,
    values: impl IntoIterator<Item = T>,
) {
    for value in values {
        assert_eq!(codec(method).decode::<T>(codec(method).encode(value.clone()).unwrap()).unwrap(), value);
    }
}

fn containers() -> Containers {
    Containers {
        grid: vec![vec![], vec![-1, 300]],
        gaps: vec![None, Some(0), Some(1)],
        list: Some(vec![]),
        by_id: [(0, vec![]), (u64::MAX, vec![String::new(), "x".repeat(20_000)])].into(),
        by_color: [(Color::Red, None), (Color::DarkBlue, Some(false))].into(),
        by_point: [((0, -1), "here".into())].into(),
        set: [0, i64::MIN].into(),
        pair: ("a".into(), -0.5),
        hash: [9; 32],
        long: [500; 13],
        blob: vec![0, 255],
        shared: Some(Bytes::new()),
        nothing: (),
        next: Some(Box::default()),
    }
}

fn payments() -> [Payment; 3] {
    let audit = Audit { created_by: "Zoë".into(), tries: 0 };
    let first = Payment {
        method: Method::Cash,
        audit: audit.clone(),
        state: State::Open,
        source: Source::Till(0),
        step: Step::Wait,
        either: Either::Number(u64::MAX),
        extra: None,
    };
    let shape = Shape::Box { width: 1, label: None };
    let second = Payment {
        method: Method::GiftCard {
            code: "x".repeat(200),
            limits: vec![1],
            color: Color::DarkBlue,
            shape,
            wide: Some(-1),
        },
        state: State::Failed { reason: "declined".into() },
        source: Source::Web { page: "/".into() },
        step: Step::Retry(0),
        either: Either::Text("7".into()),
        extra: Some(json!({"a": [1, null]})),
        ..first.clone()
    };
    [Payment { method: Method::Audited(audit), ..first.clone() }, first, second]
}

#[test]
fn numbers_and_containers() {
    let (wide, wide_signed) = (u128::MAX, i128::MIN);
    let extreme = Numbers {
        small: 255,
        signed: -1,
        large: u64::MAX,
        lowest: i64::MIN,
        wide,
        wide_signed,
        half: f32::MIN,
        full: f64::INFINITY,
        letter: '😈',
        id: Id(1),
    };
    arrive("numbers", [Numbers::default(), extreme]);
    let negative_zero = codec("numbers").encode(Numbers { full: -0.0, ..Numbers::default() }).unwrap();
    assert!(codec("numbers").decode::<Numbers>(negative_zero).unwrap().full.is_sign_negative());
    arrive("containers", [Containers::default(), containers()]);
    arrive("maybe", [None, Some(None), Some(Some(String::new()))]);
    arrive("nest", [Nest(vec![Nest(vec![]), Nest(vec![Nest(vec![])])])]);
    arrive("bytes", [vec![], vec![1_u8; 100_000]]);
    arrive("anything", [Value::Null, json!({"large": u64::MAX, "list": [1.5, "x"]})]);
    let before_1970 = "1969-12-31T23:59:59.25Z".parse::<jiff::Timestamp>().unwrap();
    arrive("times", [(Duration::new(5, 1), SystemTime::now(), before_1970)]);
}

#[test]
fn a_tuple_follows_the_files_order_and_not_its_numbers() {
    let file = rpc_grpc::export_proto::<FormsClient>("").unwrap();
    assert!(file.contains("string either = 2; // JSON"));
    let file = file.replace("Duration item_0 = 1", "Duration item_0 = 9");
    let grpc =
        rpc_grpc::Grpc::new().service::<FormsClient>(rpc_grpc::Proto::new("forms.proto", file)).unwrap();
    let times = (Duration::from_secs(5), SystemTime::UNIX_EPOCH, jiff::Timestamp::UNIX_EPOCH);
    assert!(Codec::of::<FormsClient>(&grpc, "times").encode(times).unwrap().starts_with(&field(9, [8, 5])));
}

#[test]
fn enums_in_every_tagging() {
    use Shape::*;
    let label = Some(String::new());
    arrive(
        "shapes",
        [vec![
            Point,
            Circle(0.0),
            Pair(0, -1),
            Box { width: 0, label },
            Path(vec![]),
            Maybe(None),
            Maybe(Some(0)),
            Kind(Color::Red),
            Other,
        ]],
    );
    arrive("color", [Color::Red, Color::Other]);
    arrive("payment", payments());
}

#[test]
fn an_absent_field_takes_its_default_and_an_unknown_variant_becomes_other() {
    let defaults = Defaults { size: 7, skipped: 7, note: None, color: None };
    assert_eq!(codec("defaults").decode::<Defaults>("").unwrap(), defaults);
    arrive(
        "defaults",
        [defaults, Defaults { size: 0, skipped: 0, note: Some(String::new()), color: Some(Color::Red) }],
    );
    assert_eq!(codec("color").decode::<Color>(vec![8, 99]).unwrap(), Color::Other);
    assert_eq!(codec("shapes").decode::<Vec<Shape>>(field(1, field(99, ""))).unwrap(), [Shape::Other]);
}

#[test]
fn a_value_that_does_not_fit_is_an_error_with_its_path() {
    refuses(
        codec("numbers").decode::<Numbers>(vec![8, 0x80, 2]),
        "small: invalid value: integer `256`, expected u8",
    );
    refuses(
        codec("numbers").decode::<Numbers>(field(5, "-1")),
        "wide: invalid value: integer `-1`, expected u128",
    );
    refuses(codec("color").decode::<Color>(""), "missing field `value`");
    refuses(
        codec("times").encode((Duration::MAX, SystemTime::now(), jiff::Timestamp::UNIX_EPOCH)),
        "does not fit in its int64",
    );
    refuses(codec("containers").decode::<Containers>(field(9, [0; 33])), "hash: invalid length 33");
    refuses(codec("nest").encode((0..200).fold(Nest(vec![]), |nest, _| Nest(vec![nest]))), "nested deeper");
    refuses(codec("bytes").encode(vec![0_u8; 17 << 20]), "larger than the limit");

    // Each level comes in two parts, which merge. That must not take time or memory for every level.
    let plain = codec("containers").encode(Containers::default()).unwrap();
    let merging =
        (0..100).fold(field(11, vec![0; 2 << 20]), |inner, _| [field(14, &plain), field(14, inner)].concat());
    refuses(
        codec("containers").decode::<Containers>([plain.to_vec(), merging].concat()),
        "more memory than the limit",
    );
}

#[test]
fn a_value_that_would_arrive_as_another_is_refused() {
    let labels = |tags| Labels { tags, count: 0 };
    arrive("labels", [labels(usual_tags()), labels(vec!["old".into()])]);
    refuses(codec("labels").encode(labels(vec![])), "tags: protobuf writes nothing");
}

#[test]
fn a_required_field_that_is_written_under_another_name_is_refused() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Renamed {
        #[serde(rename(serialize = "out", deserialize = "in"))]
        amount: u32,
    }
    #[rpc_core::rpc_service(version = "1.0")]
    trait Till {
        async fn total(&self) -> rpc_core::Result<Renamed>;
    }
    let codec = Codec::of::<TillClient>(&exported::<TillClient>(), "total");
    refuses(codec.encode(Renamed { amount: 5 }), "writes `out`");
}

#[test]
fn a_part_of_a_message_that_is_cut_short_is_not_completed_by_the_next() {
    let plain = codec("containers").encode(Containers::default()).unwrap();
    let halves = [field(14, [&plain[..], &[0x78]].concat()), field(14, [5])].concat();
    assert!(codec("containers").decode::<Containers>([plain.to_vec(), halves].concat()).is_err());
}

#[test]
fn a_hand_written_impl_gets_its_fields_by_name() {
    arrive("span", [Span { from: 3, to: 8 }, Span { from: 0, to: 1 }]);
}

#[test]
fn damaged_messages_never_panic() {
    let small = Containers { by_id: [(1, vec!["x".into()])].into(), ..containers() };
    for original in
        [codec("containers").encode(small).unwrap(), codec("payment").encode(payments()[0].clone()).unwrap()]
    {
        let mut read = 0;
        for at in 0..original.len() {
            for byte in [0, 1, 0x0a, 0x0b, 0x7f, 0x80, 0xff, original[at] ^ 8] {
                let mut damaged = original.to_vec();
                damaged[at] = byte;
                read += read_anything(&damaged) + read_anything(&[&damaged[..], &original].concat());
            }
            read += read_anything(&original[..at]);
        }
        assert!(read > original.len());
    }
}
