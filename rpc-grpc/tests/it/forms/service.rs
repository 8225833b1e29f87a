//! A method for each family of serde forms. The fuzz target uses these too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use rpc_core::contract::Described;
use rpc_core::transport::{Format, Limits, Part, Protocol};
use rpc_core::{Bytes, Result, rpc_service};
use rpc_grpc::{Grpc, Proto, export_proto};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

#[rpc_service(version = "1.0")]
pub trait Forms {
    async fn numbers(&self) -> Result<Numbers>;
    async fn containers(&self) -> Result<Containers>;
    async fn shapes(&self) -> Result<Vec<Shape>>;
    async fn payment(&self) -> Result<Payment>;
    async fn defaults(&self) -> Result<Defaults>;
    async fn times(&self) -> Result<(Duration, SystemTime, jiff::Timestamp)>;
    async fn anything(&self) -> Result<Value>;
    async fn maybe(&self) -> Result<Option<Option<String>>>;
    async fn nest(&self) -> Result<Nest>;
    async fn color(&self) -> Result<Color>;
    async fn bytes(&self) -> Result<Vec<u8>>;
    async fn span(&self) -> Result<Span>;
    async fn labels(&self) -> Result<Labels>;
}

/// Its impl reads a sequence in another order than that of its fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Span {
    pub from: u32,
    pub to: u32,
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Span", &["from", "to"], SpanVisitor)
    }
}

struct SpanVisitor;

impl<'de> de::Visitor<'de> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a span")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut fields: A) -> Result<Span, A::Error> {
        let to = fields.next_element()?.unwrap_or_default();
        Ok(Span { from: fields.next_element()?.unwrap_or_default(), to })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<Span, A::Error> {
        let (mut from, mut to) = (None, None);
        while let Some((name, value)) = fields.next_entry::<String, u32>()? {
            *if name == "from" { &mut from } else { &mut to } = Some(value);
        }
        let from = from.ok_or(de::Error::missing_field("from"))?;
        Ok(Span { from, to: to.ok_or(de::Error::missing_field("to"))? })
    }
}

macro_rules! types {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        $item
    )*};
}

types! {
    #[derive(Default)]
    pub struct Numbers { pub small: u8, pub signed: i16, pub large: u64, pub lowest: i64, pub wide: u128, pub wide_signed: i128, pub half: f32, pub full: f64, pub letter: char, pub id: Id }
    #[derive(Default)]
    pub struct Id(pub u32);

    #[derive(Default)]
    pub struct Containers {
        pub grid: Vec<Vec<i32>>,
        pub gaps: Vec<Option<u32>>,
        pub list: Option<Vec<String>>,
        pub by_id: BTreeMap<u64, Vec<String>>,
        pub by_color: BTreeMap<Color, Option<bool>>,
        pub by_point: BTreeMap<(i8, i8), String>,
        pub set: BTreeSet<i64>,
        pub pair: (String, f64),
        pub hash: [u8; 32],
        pub long: [u16; 13],
        pub blob: Vec<u8>,
        pub shared: Option<Bytes>,
        pub nothing: (),
        pub next: Option<Box<Containers>>,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub enum Color { Red, DarkBlue, #[serde(other)] Other }

    pub enum Shape { Point, Circle(f64), Pair(i32, i32), Box { width: u32, label: Option<String> }, Path(Vec<u32>), Maybe(Option<u8>), Kind(Color), #[serde(other)] Other }

    pub struct Payment {
        pub method: Method,
        #[serde(flatten)]
        pub audit: Audit,
        #[serde(flatten)]
        pub state: State,
        #[serde(flatten)]
        pub source: Source,
        pub step: Step,
        pub either: Either,
        pub extra: Option<Value>,
    }
    #[serde(tag = "type", rename_all = "kebab-case")]
    pub enum Method { Cash, GiftCard { code: String, limits: Vec<u64>, color: Color, shape: Shape, wide: Option<i64> }, Audited(Audit) }
    #[serde(rename_all = "camelCase")]
    pub struct Audit { pub created_by: String, pub tries: u32 }
    #[serde(tag = "status")]
    pub enum State { Open, Failed { reason: String } }
    pub enum Source { Web { page: String }, Till(u32) }
    #[serde(tag = "t", content = "c")]
    pub enum Step { Wait, Retry(u32) }
    #[serde(untagged)]
    pub enum Either { Number(u64), Text(String) }

    pub struct Labels {
        #[serde(default = "usual_tags", skip_serializing_if = "are_usual")]
        pub tags: Vec<String>,
        #[serde(skip_deserializing)]
        pub count: u32,
    }

    pub struct Defaults {
        #[serde(default = "seven")]
        pub size: u32,
        #[serde(default = "seven", skip_serializing_if = "is_seven")]
        pub skipped: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub note: Option<String>,
        pub color: Option<Color>,
    }

    pub struct Nest(pub Vec<Nest>);
}

pub fn usual_tags() -> Vec<String> {
    vec!["new".into()]
}

fn are_usual(tags: &[String]) -> bool {
    tags == usual_tags()
}

fn seven() -> u32 {
    7
}

fn is_seven(number: &u32) -> bool {
    *number == 7
}

pub static GRPC: LazyLock<Grpc> = LazyLock::new(|| {
    let proto = Proto::new("forms.proto", export_proto::<FormsClient>("").unwrap());
    Grpc::new().service::<FormsClient>(proto).unwrap()
});

/// Reads `data` as each method's reply. Whatever is read can be written, and then reads and writes the same again. Gives
/// how many read it.
pub fn read_anything(data: &[u8]) -> usize {
    let (format, limits): (Arc<dyn Format>, _) = (GRPC.format(), Limits::default());
    let rewritten = FormsClient::spec().methods.iter().filter_map(|method| {
        let rewrite = |message: Bytes| {
            let values = format.decode(method, Part::Reply, message, limits, &mut |_| true).ok()?;
            Some(format.encode(method, Part::Reply, &values, limits).unwrap().slice(5..))
        };
        let written = rewrite(Bytes::copy_from_slice(data))?;
        assert_eq!(rewrite(written.clone()), Some(written), "{}", method.name);
        Some(())
    });
    rewritten.count()
}
