//! Names in the user's crate that generated code also uses.

use renamed::{Proxy, testing};

#[allow(dead_code, non_camel_case_types, non_snake_case, unused_macros)]
mod shadowed {
    pub struct Box;
    pub struct Option;
    pub struct Result;
    pub struct Vec;
    pub struct String;
    pub struct Pin;
    pub struct usize;
    pub struct u8;
    pub struct Some;
    pub struct None;
    pub struct Ok;
    pub struct Err;
    pub trait Send {}
    pub trait Sync {}
    pub trait Sized {}
    pub trait Clone {}
    pub trait Future {}
    pub trait Default {}
    pub trait ToOwned {}
    mod core {}
    mod std {}
    macro_rules! assert {
        () => {};
    }

    #[renamed::rpc_service(version = "1.0")]
    pub trait Shadowed {
        #[rpc(timeout = "1s")]
        async fn join(
            &self,
            a: &str,
            b: ::std::option::Option<&str>,
            #[serde(default)] c: u32,
            d: u32,
        ) -> renamed::Result<::std::string::String> {
            renamed::Result::Ok(format!("{a} {b:?} {c} {d}"))
        }
    }
}

#[renamed::rpc_service(version = "1.0")]
trait Clashing {
    async fn call(
        &self,
        method: u8,
        call: u8,
        values: u8,
        args: u8,
        service: u8,
    ) -> renamed::Result<[u8; 5]> {
        Ok([method, call, values, args, service])
    }
    async fn stub(&self, stub: u8) -> renamed::Result<u8> {
        Ok(stub)
    }
    async fn definition(&self, result: u8) -> renamed::Result<u8> {
        Ok(result)
    }
    async fn dispatch(&self, context: u8) -> renamed::Result<u8> {
        Ok(context)
    }
    async fn version(&self, new: u8) -> renamed::Result<u8> {
        Ok(new)
    }
}

macro_rules! service {
    ($name:ident, $version:literal, $ty:ty, $($method:tt)*) => {
        #[renamed::rpc_service(version = $version)]
        trait $name {
            async fn length(&self, text: $ty) -> renamed::Result<usize> {
                Ok(text.len())
            }
            $($method)*
        }
    };
}

service!(
    Written,
    "1.0",
    &str,
    async fn twice(&self, text: &str) -> renamed::Result<usize> {
        Ok(2 * self.length(text).await?)
    }
);

mod facade {
    pub use renamed as inner;
}

#[renamed::rpc_service(version = "1.0", crate = "facade::inner")]
trait Exported {
    async fn one(&self) -> renamed::Result<u8> {
        Ok(1)
    }
}

struct Defaults;
impl shadowed::Shadowed for Defaults {}
impl Clashing for Defaults {}
impl Written for Defaults {}
impl Exported for Defaults {}

#[tokio::test]
async fn a_crate_may_shadow_the_prelude() {
    use shadowed::Shadowed;
    let proxy = testing::proxy(shadowed::ShadowedServer::new(Defaults));
    assert_eq!(proxy.join("a", Some("b"), 3, 4).await.unwrap(), r#"a Some("b") 3 4"#);
}

#[tokio::test]
async fn methods_and_arguments_may_have_the_names_that_generated_code_uses() {
    let proxy = testing::proxy(ClashingServer::new(Defaults)).with_defaults(renamed::CallOptions::new());
    assert_eq!(proxy.call(1, 2, 3, 4, 5).await.unwrap(), [1, 2, 3, 4, 5]);
    let answers =
        [proxy.stub(1).await, proxy.definition(2).await, proxy.dispatch(3).await, proxy.version(4).await];
    assert_eq!(answers.map(Result::unwrap), [1, 2, 3, 4]);
}

#[tokio::test]
async fn another_macro_may_write_the_trait() {
    assert_eq!(testing::proxy(WrittenServer::new(Defaults)).twice("abc").await.unwrap(), 6);
}

#[tokio::test]
async fn the_framework_may_be_reached_through_another_crate() {
    assert_eq!(testing::proxy(ExportedServer::new(Defaults)).one().await.unwrap(), 1);
}
