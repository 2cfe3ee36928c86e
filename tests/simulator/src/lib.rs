//! A simulator of AWS Cloud Map.
