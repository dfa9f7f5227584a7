//! Cuts an operation off after each of its commits in turn, and runs the checks.

use super::lab::{Stop, newly_broken};
use super::search::Search;
use super::stepper::{Order, Schedule};
use crate::script::{StatementKind, Verb};

impl Search<'_> {
    pub(super) async fn crash_each_path(&mut self) -> Result<(), Stop> {
        for place in 0..self.paths.len() {
            let known = &self.paths[place];
            let (start, call, whole) = (
                known.start.clone(),
                known.examples[0].call.clone(),
                known.run.clone(),
            );
            let last_write = whole
                .steps
                .iter()
                .rposition(|step| step.verb == Verb::Write)
                .unwrap_or(0);
            let commits = whole.steps[..last_write].iter().filter(|step| {
                step.verb == Verb::Commit || step.effects.kind == StatementKind::Call
            });
            for commit in commits {
                let rerun = self.bench.run_alone(&start, &call).await?;
                let mut always = self.bench.broken(&start, Some(&rerun)).await?;
                self.bench.go_to(&start.diff).await?;
                always.add(&self.bench.broken(&start, None).await?);
                let plan = vec![
                    Order::Go {
                        client: 0,
                        turns: commit.turn,
                    },
                    Order::CutOff { client: 0 },
                ];
                let run = self
                    .bench
                    .run(&start, [Some(&call), None], &Schedule { plan, then: 0 })
                    .await?;
                self.findings.report.schedules += 1;
                if let Some(audit) =
                    newly_broken(self.bench.broken(&start, Some(&run)).await?, &always)
                {
                    let race = self
                        .explainer([call.operation; 2])
                        .race(&start, &run, audit);
                    self.findings.report.broken_by_crash = Some(race);
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
