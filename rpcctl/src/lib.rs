//! See and call a running system, from a terminal or a browser.
