//! Looks at every node again and again, and works out what the page shows.
//!
//! ```text
//! survey.rs    asks the registry and the nodes, and reads their metrics (page.rs)
//! roster.rs    remembers the nodes that have gone
//! tables.rs    turns counters (process.rs) into figures for nodes, methods, edges and canaries
//! verdict.rs   gives each service its colour
//! ```

mod avoidance;
mod canaries;
mod counts;
mod edges;
mod memory;
mod outliers;
mod overview;
mod page;
mod process;
mod roster;
mod survey;
mod tables;
mod tally;
mod verdict;
mod watcher;

pub use overview::{Node, Overview, Point};
pub use watcher::Monitor;
