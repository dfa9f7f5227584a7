//! How `\if`, `\elif`, `\else` and `\endif` nest, in a script and in a schema's file.

use super::Mistake;

/// Each `\if` whose `\endif` is still to come: its line, and what its reader keeps of it.
#[derive(Default)]
pub struct OpenIfs<T>(pub Vec<(u32, T)>);

impl<T: Default> OpenIfs<T> {
    /// Takes out the `\if` to which the command `name` belongs. Put it back unless that ends it.
    pub fn take(&mut self, name: &str, line: u32) -> Result<(u32, T), String> {
        match name {
            "if" => Ok((line, T::default())),
            _ => self.0.pop().ok_or(format!("this \\{name} has no \\if")),
        }
    }

    pub fn check_closed(&self) -> Result<(), Mistake> {
        let unclosed = |(line, _): &(u32, T)| Err(Mistake::at(*line, "this \\if has no \\endif"));
        self.0.last().map_or(Ok(()), unclosed)
    }
}
