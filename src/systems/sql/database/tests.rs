//! Splitting files, and staying a guest.
