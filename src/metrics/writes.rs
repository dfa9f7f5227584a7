//! The rows that an operation's script changed, in the commits of a whole trial.

use serde::{Deserialize, Serialize};

use super::tally::add_each;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Writes {
    pub commits: u64,
    /// Each statement of the script that may write, in order.
    pub statements: Vec<Write>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// Like "book.sql:4".
    pub place: String,
    /// None if the statement's count does not tell what it changed, as for a call of a function.
    pub table: Option<String>,
    pub runs: u64,
    /// The runs in which it matched any row.
    pub matched: u64,
    pub rows: u64,
}

impl Writes {
    /// Counts a commit. Each of `writes` is a statement's place, and the rows that it matched.
    pub fn record(&mut self, writes: &[(usize, u64)]) {
        self.commits += 1;
        for &(place, rows) in writes {
            let write = self.at(place);
            write.runs += 1;
            write.matched += u64::from(rows > 0);
            write.rows += rows;
        }
    }

    pub fn at(&mut self, place: usize) -> &mut Write {
        if self.statements.len() <= place {
            self.statements.resize_with(place + 1, Write::default);
        }
        &mut self.statements[place]
    }

    pub fn add(&mut self, other: &Self) {
        self.commits += other.commits;
        add_each(&mut self.statements, &other.statements, |mine, theirs| {
            mine.runs += theirs.runs;
            mine.matched += theirs.matched;
            mine.rows += theirs.rows;
        });
    }
}
