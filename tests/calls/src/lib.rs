//! Tests of calls between clients and providers in one process.
