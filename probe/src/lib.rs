//! Measures links, and reads what other tools measured.
