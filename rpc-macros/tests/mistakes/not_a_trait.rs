#[renamed::rpc_service(version = "1.0")]
pub struct Shop;

fn main() {}
