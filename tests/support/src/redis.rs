//! Private Redis servers: single, Sentinel and Cluster.
