//! Decides whether a call may start, and when. Every limit on work is here.
//!
//! ```text
//! binding.rs     who may call, and their quota (quota.rs)
//! gate.rs        calls and memory in flight; at the limit, those who hold the most are refused
//! scheduler.rs   starts a call if its method has room (concurrency.rs, slow_start.rs), and else has it wait (queue.rs)
//! job.rs         runs it, and gives back what it held (permit.rs)
//! ```

mod binding;
mod charge;
mod concurrency;
mod gate;
mod job;
mod permit;
mod queue;
mod quota;
mod reply_size;
mod scheduler;
mod slow_start;
mod table;

pub use binding::{Binding, Received};
pub use charge::{Account, Charge, Meter, Payer};
pub use gate::{Admission, Gate};
pub use job::{Completed, Job};
pub use permit::Terms;
pub use quota::Quota;
pub use table::{HostedMethod, Hosting, Rules, Table};
