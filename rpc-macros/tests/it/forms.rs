//! The ways in which a trait may be written.

use std::sync::Arc;

use renamed::contract::{Contract, Method};
use renamed::{Error, Result, Streaming, async_trait, rpc_service, testing};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused(String);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

type Answer<T> = std::result::Result<T, Refused>;
type Numbers = Streaming<u32>;

/// Every form at once.
#[rpc_service(version = "1.0", name = "all.Forms")]
pub trait Forms: Send + Sync + 'static {
    /// Takes nothing.
    async fn nothing(&self) -> Result<()>;

    async fn r#match(&self, r#type: String, r#in: u8) -> Result<String>;

    #[rpc(name = "wireName", idempotent)]
    async fn local_name(&self, #[serde(rename = "wireArgument")] local_argument: u8) -> Answer<u8>;

    async fn borrowed(&self, text: &str, list: &[u16], maybe: Option<&str>, one: &u8) -> Result<String>;

    async fn aliased(&self, before: u32, numbers: Numbers, after: u32) -> Answer<Numbers>;

    #[allow(clippy::too_many_arguments)]
    async fn twenty(
        &self,
        a0: u8,
        a1: u8,
        a2: u8,
        a3: u8,
        a4: u8,
        a5: u8,
        a6: u8,
        a7: u8,
        a8: u8,
        a9: u8,
        a10: u8,
        a11: u8,
        a12: u8,
        a13: u8,
        a14: u8,
        a15: u8,
        a16: u8,
        a17: u8,
        a18: u8,
        a19: u8,
    ) -> Result<Vec<u8>> {
        Ok(vec![a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14, a15, a16, a17, a18, a19])
    }

    async fn default_body(&self, mut text: String, _unused: u8) -> Result<String> {
        self.nothing().await?;
        text.push_str(self.place());
        Ok(text)
    }

    /// A plain function with a body is no remote method.
    fn place(&self) -> &'static str {
        "the caller"
    }

    #[cfg(any())]
    async fn absent(&self, value: NoSuchType) -> Result<()>;

    #[deprecated = "use `nothing`"]
    async fn last(&self) -> Result<u8> {
        Ok(7)
    }
}

#[rpc_service(version = "1.0")]
trait NeverUsed {}

struct All;

#[async_trait]
impl Forms for All {
    async fn nothing(&self) -> Result<()> {
        Ok(())
    }

    async fn r#match(&self, r#type: String, r#in: u8) -> Result<String> {
        Ok(format!("{type}{in}"))
    }

    async fn local_name(&self, number: u8) -> Answer<u8> {
        number.checked_add(1).ok_or(Refused("too large".into()))
    }

    async fn borrowed(&self, text: &str, list: &[u16], maybe: Option<&str>, one: &u8) -> Result<String> {
        Ok(format!("{text} {list:?} {maybe:?} {one}"))
    }

    async fn aliased(&self, before: u32, mut numbers: Numbers, after: u32) -> Answer<Numbers> {
        let middle = numbers.next().await.transpose()?.unwrap_or_default();
        Ok(Streaming::iter([before, middle, after]))
    }

    fn place(&self) -> &'static str {
        "the provider"
    }
}

fn proxy() -> FormsClient {
    testing::proxy(FormsServer::new(All))
}

#[tokio::test]
async fn every_argument_arrives() {
    let proxy = proxy();
    proxy.nothing().await.unwrap();
    assert_eq!(proxy.r#match("a".into(), 1).await.unwrap(), "a1");
    assert_eq!(proxy.borrowed("a", &[1, 2], Some("b"), &3).await.unwrap(), r#"a [1, 2] Some("b") 3"#);
    assert_eq!(proxy.borrowed("", &[], None, &0).await.unwrap(), " [] None 0");
    let twenty = proxy.twenty(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19);
    assert_eq!(twenty.await.unwrap(), (0..20).collect::<Vec<u8>>());
}

#[tokio::test]
async fn a_default_body_runs_on_the_provider() {
    assert_eq!(proxy().default_body("on ".into(), 0).await.unwrap(), "on the provider");
    assert_eq!(proxy().place(), "the caller");
}

#[tokio::test]
#[allow(deprecated)]
async fn a_method_that_cfg_removes_shifts_no_other() {
    assert_eq!(proxy().last().await.unwrap(), 7);
}

#[tokio::test]
async fn aliases_hide_neither_a_result_nor_a_stream() {
    assert_eq!(proxy().local_name(255).await, Err(Refused("too large".into())));
    let mut numbers = proxy().aliased(1, Streaming::iter([2]), 3).await.unwrap();
    for expected in 1..=3 {
        assert_eq!(numbers.next().await.unwrap().unwrap(), expected);
    }
    assert!(numbers.next().await.is_none());
}

#[tokio::test]
async fn a_trait_object_may_be_local_or_remote_and_can_be_served() {
    let local: Arc<dyn Forms> = Arc::new(All);
    let remote: Arc<dyn Forms> = Arc::new(testing::proxy(FormsServer::from_arc(local.clone())));
    for service in [local, remote] {
        assert_eq!(tokio::spawn(async move { service.local_name(1).await }).await.unwrap(), Ok(2));
    }
}

#[test]
fn the_wire_has_plain_names_and_the_doc_comments() {
    let contract = Contract::of::<FormsClient>();
    let names: Vec<_> = contract.methods.iter().map(|method| method.name.as_str()).collect();
    assert_eq!(
        names,
        ["nothing", "match", "wireName", "borrowed", "aliased", "twenty", "default_body", "last"]
    );
    let arguments = contract.methods[1..3].iter().flat_map(Method::argument_names);
    assert_eq!(arguments.collect::<Vec<_>>(), ["type", "in", "wireArgument"]);
    assert_eq!((&*contract.name, &*contract.doc), ("all.Forms", "Every form at once."));
    assert_eq!(contract.methods[0].doc, "Takes nothing.");
}
