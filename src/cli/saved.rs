//! The commands that work on saved results.

use std::path::Path;

use super::args::ReportArgs;
use super::output::say;
use crate::model::Error;
use crate::report;
use crate::results::RunResult;

pub fn report(args: &ReportArgs) -> Result<(), Error> {
    let (result, path) = (RunResult::open(&args.result)?, RunResult::path(&args.result));
    say(report::summary(&result));
    report::write_derived(&result, args.out.as_deref().or(path.parent()).unwrap_or(Path::new(".")))
}
