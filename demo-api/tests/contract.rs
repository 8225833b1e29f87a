//! A change to the traits that would break a running provider or consumer fails here.

use demo_api::{ByeServiceClient, HelloServiceClient};
use rpc_core::contract::assert_compatible;

#[test]
fn hello_stays_compatible() {
    assert_compatible::<HelloServiceClient>("contracts/hello.json");
}

#[test]
fn bye_stays_compatible() {
    assert_compatible::<ByeServiceClient>("contracts/bye.json");
}
